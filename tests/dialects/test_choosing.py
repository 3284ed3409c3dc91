import pytest

import resumable
from resumable import dialects
from resumable.dialects.base import ANSWER, Frame, Parser, Traits
from resumable.testing import Cut, Failure
from resumable.wire.messages import Request
from tests.dialects.support import NO_WAIT, PATHS, TEXT


@pytest.mark.parametrize(
    ("path", "name"),
    [
        *((path, name) for name, path in PATHS.items()),
        ("/openai/deployments/d/chat/completions/?api-version=1", "openai_chat"),
        ("/v1/models/m%3AstreamGenerateContent", "gemini"),
        ("/api/generate", "ollama"),
    ],
)
def test_url_names_its_dialect(path, name):
    assert dialects.detect(f"https://example.com{path}").name == name


def test_base_url_is_named_as_the_mistake():
    with pytest.raises(resumable.UsageError, match="add the path"):
        dialects.choose("https://example.com/v1", None)


@pytest.mark.parametrize(
    ("name", "query", "body", "streams"),
    [
        ("anthropic", "", b'{"stream": true}', True),
        ("anthropic", "", b"{}", False),
        ("anthropic", "", b'["stream"]', False),
        ("anthropic", "", b"\xff", False),
        ("gemini", "?alt=sse", b"{}", True),
        ("gemini", "", b'{"stream": true}', False),
        ("ollama", "", b'{"model": "m"}', True),
        ("ollama", "", b"{}", False),
        ("ollama", "", b'{"stream": false}', False),
        ("ollama", "", None, False),
    ],
)
def test_request_for_a_stream_is_recognized(name, query, body, streams):
    dialect, url = dialects.choose("", name), f"https://example.com/{query}"
    assert dialect.asks_for_stream(Request("POST", url, body=body)) == streams
    assert not dialect.asks_for_stream(Request("GET", url, body=body))


@pytest.mark.parametrize("name", PATHS)
def test_failure_that_a_dialect_writes_is_permanent_when_read(name):
    dialect = dialects.choose("", name)
    with pytest.raises(resumable.ProviderError, match="It broke") as caught:
        dialect.parser({}).parse(dialect.failure("It broke."))
    assert not caught.value.transient


def test_ollamas_error_string_is_a_cut(rig):
    rig = rig(failures={0: Failure(after=7), 3: Failure(after=7)}, diverge=False)
    for strategy in (resumable.Auto(prefill=False), resumable.Auto()):
        assert "".join(rig.generate("ollama", strategy=strategy)) == TEXT
    by_prompt = ["fresh", "prompt", "fresh"]  # An end so soon after the seam needs a witness.
    assert [g.mode for g in rig.model.generations] == [*by_prompt, "fresh", "prefill"]


def test_ollamas_generate_is_continued_by_a_longer_prompt(rig):
    rig = rig(rechunk=True)
    rig.plan(Cut(events=7))
    reply = rig.client.generate(f"{rig.proxy.url}/api/generate", json={"prompt": "Once:"})
    assert "".join(event.json()["response"] for event in reply.events()) == TEXT
    assert reply.recoveries[0].detail == "prompt"


class Tokens(resumable.Dialect):
    name = "tokens"

    def parser(self, body):
        return TokenParser()

    def traits(self, body):
        return Traits(promptable=False)


class TokenParser(Parser):
    def parse(self, event):
        self.finished = self.ended = event.json()["last"]
        return Frame(event, {ANSWER: event.json()["token"]})


def test_users_own_dialect_is_recovered(scripted):
    events = [{"token": token, "last": token == "c"} for token in "abc"]
    server = scripted(events[:2], events)
    reply = resumable.generate(server.url, json={}, dialect=Tokens(), retry=NO_WAIT)
    assert (list(reply), len(server.requests)) == (["a", "b", "c"], 2)


def test_wrong_dialect_is_named(scripted):
    with pytest.raises(resumable.ProviderError, match="not in the tokens format"):
        resumable.generate(scripted([{"a": 1}]).url, json={}, dialect=Tokens()).read()


@pytest.mark.parametrize(
    ("body", "streams"),
    [
        (rb'{"model": "m", "stream": true, "n": 1}', True),
        (rb'{"stream": true, "metadata": {"a": 1, "stream": false}}', True),
        (rb'{"stream": false, "metadata": {"a": 1, "stream": true}}', False),
        (rb'{"model": "m", "a, \"stream": true}', False),
        (rb'{"stream": true, "stop": ["a", "stream"]}', True),
        (rb'[{"model": "m", "stream": true}]', False),
        (rb'{"metadata": {"stream": true}, "model": "m"}', False),
        (rb'{"metadata": {"stream": true}, "stream": true}', True),
    ],
)
def test_only_the_bodys_own_field_asks_for_a_stream(body, streams):
    request = Request("POST", "http://127.0.0.1/v1/chat/completions", body=body)
    assert dialects.detect(request.url).asks_for_stream(request) == streams
