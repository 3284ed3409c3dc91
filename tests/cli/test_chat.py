import json

import pytest

from resumable import UsageError
from resumable.cli._providers import ANTHROPIC, OPENAI, choose, endpoint
from resumable.testing import Cut, FakeModel, FlakyProxy

HI = ("chat", "Hi", "--model", "m")


@pytest.fixture
def model(monkeypatch):
    with FakeModel(api_key="openai-key") as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1/")
        monkeypatch.setenv("OPENAI_API_KEY", "openai-key\n")
        yield server


@pytest.mark.parametrize(
    ("strategy", "mode"),
    [("auto", "fresh"), ("restart", "fresh"), ("continuation", "prompt"), ("prefill", "prefill")],
)
def test_cut_reply_arrives_whole(cli, model, monkeypatch, strategy, mode):
    with FlakyProxy(f"{model.url}/v1", [Cut(events=12)]) as proxy:
        monkeypatch.setenv("OPENAI_BASE_URL", proxy.url)
        status, out, err = cli(*HI, "--strategy", strategy, "--json", '{"temperature": 0}')
    assert (status, out, err.count("\n")) == (0, model.text, 1)
    assert model.generations[-1].mode == mode


def test_prompt_system_and_body_make_one_request(cli, model):
    earlier = {"role": "user", "content": "Earlier"}
    fields = json.dumps({"messages": [earlier], "max_tokens": 2})
    result = cli("chat", "-", "--model", "m", "--system", "Be brief", "-d", fields, stdin=b"Hi\n")
    assert result == (0, "The night", "resumable: The reply stopped at its token limit.\n")
    [request] = model.requests
    assert (request.url, request.json()["model"]) == (f"{model.url}/v1/chat/completions", "m")
    turns = [("system", "Be brief"), ("user", "Earlier"), ("user", "Hi\n")]
    assert model.generations[0].prompt.turns == turns


def test_each_provider_gets_only_its_own_key(cli, model, monkeypatch):
    with FakeModel("From the other.", api_key="anthropic-key") as other:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", other.url)
        status, _, err = cli(*HI, "--provider", "anthropic")
        assert (status, "ANTHROPIC_API_KEY is not set" in err) == (3, True)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "anthropic-key")
        assert cli("chat", "Hi", "--model", "claude-x", "--system", "S").out == other.text
        assert cli(*HI).out == model.text
    assert other.requests[-1].json()["system"] == "S"
    assert "openai-key" not in str([dict(request.headers) for request in other.requests])
    assert "anthropic-key" not in str([dict(request.headers) for request in model.requests])


def test_key_on_the_command_line_replaces_the_variable(cli, model):
    model.api_key = "mine"
    assert cli(*HI, "-H", "x-api-key: mine").status == 0
    assert "Authorization" not in model.requests[0].headers


def test_wrong_key_names_its_variable(cli, model):
    model.api_key = "another"
    status, _, err = cli(*HI)
    assert (status, "401" in err, "OPENAI_API_KEY" in err) == (3, True, True)


@pytest.mark.parametrize(
    ("path", "answer", "cause"),
    [("", 404, "usually ends with /v1"), ("/v1", 200, "ignore `stream`")],
)
def test_wrong_kind_of_endpoint_is_named(cli, serve, monkeypatch, path, answer, cause):
    server = serve(lambda exchange: exchange.respond(answer, {"choices": []}))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url + path)
    status, _, err = cli(*HI)
    assert (status, cause in err) == (3, True)
    assert "dialect=" not in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["Hi"], "--model"),
        (["--model", "m"], "PROMPT"),
        (["-", "--model", "m"], "empty"),
        (["Hi", "--model", "m", "--json", "[]"], "JSON object"),
        (["Hi", "--model", "m", "-d", '{"user": "\udce9"}'], "can't decode"),
    ],
)
def test_mistake_sends_nothing(cli, model, words, cause):
    status, _, err = cli("chat", *words)
    assert (status, cause in err, model.requests) == (2, True, [])


def test_what_the_text_does_not_show_is_said(cli, model):
    model.tool_calls = [("look", {"up": 1})]
    assert 'look({"up": 1})' in cli(*HI).err
    model.tool_calls, model.finish_reason = [], "content_filter"
    assert cli(*HI).status == 3


# These only work out a URL and headers. Nothing is sent.


def test_the_provider_that_is_set_up_wins_over_the_models_name():
    assert choose("claude-x", {"OPENAI_BASE_URL": "http://127.0.0.1:1"}) is OPENAI
    assert choose("m", {"ANTHROPIC_AUTH_TOKEN": "t", "OPENAI_API_KEY": ""}) is ANTHROPIC


@pytest.mark.parametrize(
    ("provider", "given", "path"),
    [
        (OPENAI, "/v1/chat/completions", "/v1/chat/completions"),
        (OPENAI, "/openai?api-version=1", "/openai/chat/completions?api-version=1"),
        (ANTHROPIC, "/v1/", "/v1/messages"),
        (ANTHROPIC, "/gateway", "/gateway/v1/messages"),
    ],
)
def test_base_url_is_taken_as_people_write_it(provider, given, path):
    environment = {provider.url_variable: f"http://127.0.0.1:1{given}"}
    assert endpoint(provider, environment, own_key=False)[0] == f"http://127.0.0.1:1{path}"


@pytest.mark.parametrize(
    ("provider", "environment", "cause"),
    [
        (OPENAI, {"ANTHROPIC_API_KEY": "k"}, "Set OPENAI_API_KEY"),
        (OPENAI, {"OPENAI_BASE_URL": "127.0.0.1:1/v1"}, "OPENAI_BASE_URL must start with"),
        (OPENAI, {"OPENAI_API_KEY": "sk-ant-k"}, "not sent"),
        (OPENAI, {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": ANTHROPIC.default_url}, "not sent"),
        (
            ANTHROPIC,
            {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": OPENAI.default_url},
            "not sent",
        ),
    ],
)
def test_environment_that_cannot_work_is_refused(provider, environment, cause):
    with pytest.raises(UsageError, match=cause):
        endpoint(provider, environment, own_key=False)
