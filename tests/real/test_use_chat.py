"""The AI SDK's own chat client, against Flask and Django under gunicorn with two workers."""

import json
import os
import subprocess
from urllib.parse import urlsplit

import pytest

from resumable.testing import Cut, End, FakeModel, FlakyProxy
from tests.real.support.process import SUPPORT, installed
from tests.server.support import gunicorn

TEXT = " ".join(f"w{n}é" for n in range(50)) + "\r\n[DONE]"
WHOLE = [("reasoning", "Let me think."), ("text", TEXT)]


@pytest.fixture(scope="module")
def model():
    with FakeModel(TEXT, reasoning="Let me think.", delay=0.02, diverge=False) as model:
        yield model


@pytest.fixture(scope="module", params=["flask_app", "django_app"])
def site(request, model, tmp_path_factory):
    store = f"sqlite:///{tmp_path_factory.mktemp('store')}/streams.db"
    app = f"tests.real.support.use_chat_views:{request.param}"
    calls = [("weather", {"city": "Oslo"})]
    with FakeModel("I will look.", tool_calls=calls, diverge=False) as caller:
        env = {**os.environ, "MODEL_URL": model.url, "CALLER_URL": caller.url, "STORE_URL": store}
        with gunicorn(app, "--preload", "--workers=2", "--threads=4", env=env) as url:
            yield url


@pytest.fixture(params=["ai6", "ai7"])
def play(request, site):
    def play(scenario, url=site):
        command = [installed("node-22/bin/node"), SUPPORT / "use_chat.cjs", request.param]
        env = {"NODE_PATH": str(installed("ai/node_modules"))}
        return json.loads(subprocess.check_output([*command, url, scenario], env=env, timeout=60))

    return play


def reply(page):
    """The parts of the page's one reply."""
    _question, answer = page["messages"]
    parts = [part for part in answer["parts"] if part["type"] != "step-start"]
    return [(part["type"], part.get("text") or (part["input"], part["output"])) for part in parts]


def assert_whole(page):
    assert (page["status"], page["finishReason"], reply(page)) == ("ready", "stop", WHOLE)


def test_a_reload_gets_the_whole_reply_from_one_generation(play, model):
    before = len(model.generations)
    seen = play("reload")
    assert reply(seen["left"]) != WHOLE
    assert_whole(seen["during"])
    assert_whole(seen["after"])
    assert (seen["stranger"]["status"], seen["stranger"]["messages"]) == ("ready", [])
    assert len(model.generations) == before + 1


@pytest.mark.parametrize(
    ("fault", "status"),
    [(Cut(events=12), "error"), (End(events=12), "ready"), (End(body_bytes=2500), "ready")],
)
def test_a_cut_reply_has_no_finish_reason_and_resumes_after_it_ended(play, site, fault, status):
    with FlakyProxy(site, [fault]) as proxy:
        seen = play("cut", proxy.url)
    assert (seen["cut"]["status"], seen["cut"]["finishReason"]) == (status, None)
    assert seen["cut"]["messages"][-1]["parts"][-1]["state"] == "streaming"
    assert_whole(seen["resumed"])


def test_only_the_owner_stops_a_reply_and_it_can_be_regenerated(play):
    seen = play("stop")
    assert seen["stopped"] == [False, True]
    for page in (seen["watching"], seen["reloaded"]):
        assert (page["status"], page["finishReason"]) == ("ready", None)
        assert reply(page) == reply(seen["watching"]) != WHOLE
    assert_whole(seen["regenerated"])


def test_the_hook_does_not_undo_a_stop_that_follows_a_tools_result(play, model):
    before = len(model.generations)
    for page in play("stopAfterTool").values():
        assert (page["status"], page["finishReason"]) == ("ready", None)
    assert len(model.generations) == before


def test_a_message_that_comes_twice_is_answered_once(play, model):
    before = len(model.generations)
    for page in play("twice"):
        assert_whole(page)
    assert len(model.generations) == before + 1


def test_a_killed_worker_is_an_error_behind_nginx_with_its_defaults(play, site, reverse_proxy):
    nginx = reverse_proxy(urlsplit(site).port)
    page = play("die", nginx.url)
    assert (page["status"], reply(page)) == ("error", [("text", "Half")])
    assert_whole(play("twice", nginx.url)[0])


def test_a_denied_call_reaches_the_model_and_is_denied_after_a_reload_too(play, model):
    for page in play("deny").values():
        parts = [part for part in page["messages"][1]["parts"] if part["type"] != "step-start"]
        assert (page["status"], parts[0]["state"]) == ("ready", "output-denied")
        assert [(part["type"], part["text"]) for part in parts[1:]] == WHOLE
    sent = json.loads(model.requests[-1].body)["messages"]
    assert [message["role"] for message in sent] == ["user", "assistant", "tool"]
    assert sent[-1]["content"].endswith("Keep it.")


def test_a_failed_reply_is_an_error_after_a_reload_too(play):
    for page in play("fail").values():
        assert (page["status"], reply(page)) == ("error", [("text", "Half")])
        assert page["error"].endswith("(failed)")


def test_the_page_runs_a_tool_once_and_a_reload_keeps_its_result(play, model):
    seen = play("tool")
    assert seen["calls"] == [["weather", {"city": "Oslo"}]]
    call = ("tool-weather", ({"city": "Oslo"}, {"degrees": 9}))
    for page in (seen["live"], seen["reloaded"]):
        assert (page["status"], reply(page)) == ("ready", [("text", "I will look."), call, *WHOLE])
    sent = json.loads(model.requests[-1].body)["messages"]
    assert [message["role"] for message in sent] == ["user", "assistant", "tool"]
