import logging

import pytest
import requests

from resumable.testing import Cut, FakeModel, FlakyProxy


def test_chat_finishes_at_a_fallback_with_the_key_that_its_variable_holds(cli, monkeypatch):
    faults = [Cut(events=9), *[Cut(bytes=0)] * 2]  # The first passes for a stale connection.
    with FakeModel() as one, FakeModel(api_key="sk-two") as two, FlakyProxy(one.url, faults) as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-one")
        monkeypatch.setenv("SPARE_KEY", "sk-two\n")
        fallback = f"{two.url}/v1/chat/completions, Model=other, key_env=SPARE_KEY"
        status, out, _ = cli("chat", "Hi", "--model", "m", "--fallback", fallback)
    assert (status, out.strip(), two.generations[0].prompt.model) == (0, one.text, "other")


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ("/v1/chat/completions,key=sk-typed", "key-env=VARIABLE"),
        ("/v1/chat/completions,key-env=sk-typed", "is not set"),
        ("/v1", "add the path"),
    ],
)
def test_mistake_in_a_fallback_is_named_and_no_key_is_shown(cli, settings, named):
    fallback = f"http://127.0.0.1:9{settings}"
    status, _, err = cli("gateway", "--upstream", "http://127.0.0.1:9", "--fallback", fallback)
    assert (status, named in err, "sk-typed" in err) == (2, True, False)


def test_fallbacks_model_is_chosen_by_pattern(cli, monkeypatch):
    with FakeModel() as two, FlakyProxy(two.url, [Cut(bytes=0)], repeat=True) as down:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{down.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-one")
        fallback = f"{two.url}/v1/chat/completions,model=*-mini=small:8b,model=large"
        for model, chosen in (("gpt-5-mini", "small:8b"), ("gpt-5", "large")):
            assert cli("chat", "Hi", "--model", model, "--fallback", fallback)[0] == 0
            assert chosen in [generation.prompt.model for generation in two.generations[-2:]]


@pytest.mark.parametrize(("flags", "lines"), [([], 1), (["--silent"], 0)])
def test_move_to_a_fallback_is_told_once(flags, lines, cli, serve, monkeypatch):
    monkeypatch.setattr(logging.getLogger("resumable"), "propagate", False)  # Not to pytest's.
    monkeypatch.setenv("OPENAI_BASE_URL", serve(lambda exchange: exchange.respond(503)).url)
    with FakeModel() as spare:
        fallback = f"{spare.url}/v1/chat/completions"
        status, _, err = cli("chat", "Hi", "--model", "m", "--fallback", fallback, *flags)
    assert (status, [line.partition(" ")[0] for line in err.splitlines()]) == (
        0,
        ["resumable:"] * lines,
    )


def test_gateway_sends_a_plain_call_as_a_stream_if_told_to(spawn):
    question = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    with FakeModel() as model:
        process = spawn("gateway", "--port=0", "--upstream", model.url, "--always-stream")
        url = process.stdout.readline().decode().strip()
        answer = requests.post(f"{url}/v1/chat/completions", json=question, timeout=10).json()
    assert answer["choices"][0]["message"]["content"] == model.text
    assert model.requests[0].json()["stream"] is True
