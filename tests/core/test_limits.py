"""Endless, oversized and misshapen input, as found by the fuzzer and under a memory cap."""

import json
from unittest import mock

import pytest

import resumable
from resumable import CheckpointError, LimitError, NotResumableError, UsageError
from resumable._core.checkpoint import checksum
from resumable.testing import FakeModel, no_wait
from tests.benchmarks.limits.server import WAYS
from tests.replies.support import START, ask, says

GEMINI = "/v1beta/models/m:streamGenerateContent"


@pytest.mark.parametrize(
    ("way", "message"),
    [
        ("continues", "more than 99 interim responses"),
        ("trailers", "more than 100 trailers"),
        ("headers", "more than 100 headers"),
        ("header-line", "longer than 64 KiB"),
        ("chunk-size", "longer than 64 KiB"),
    ],
)
def test_endless_http_framing_is_a_limit_and_is_not_retried(serve, transport, way, message):
    server = serve(WAYS[way])
    with pytest.raises(LimitError, match=message):
        list(resumable.events(server.url, transport=transport, retry=no_wait(), total_timeout=20))
    assert len(server.requests) == 1


def test_json_that_is_too_deep_is_a_limit(serve):
    server = serve(WAYS["nested"])
    (event,) = resumable.events(server.url)
    with pytest.raises(LimitError, match="too deeply nested"):
        event.json()
    with pytest.raises(LimitError, match="too deeply nested"):
        ask(server).read()


def test_json_that_exhausts_memory_is_a_limit(serve):
    exhausted = mock.patch("resumable.wire.event._decode", side_effect=MemoryError)
    with exhausted, pytest.raises(LimitError):
        resumable.Event("[]").json()
    reply = ask(serve(says(START)))
    parser = type(reply.dialect.parser({}))
    with mock.patch.object(parser, "parse", side_effect=MemoryError), pytest.raises(LimitError):
        reply.read()


@pytest.mark.parametrize(
    ("way", "limit", "view", "message"),
    [
        ("answer", "_replies.holdback.MAX_TEXT_CHARS", iter, "longer than"),
        ("long-reasoning", "_replies.holdback.MAX_TEXT_CHARS", iter, "longer than"),
        ("answer", "_replies.writer.MAX_KEPT_BYTES", resumable.Reply.events, "events pass"),
        ("replay", "_replies.holdback.MAX_HELD_CHARS", iter, "held back"),
    ],
)
def test_endless_reply_is_a_limit(serve, monkeypatch, way, limit, view, message):
    monkeypatch.setattr(f"resumable.{limit}", 50_000)
    reply = ask(serve(WAYS[way]), live_reasoning=True, total_timeout=5)
    with pytest.raises(LimitError, match=message) as caught:
        list(view(reply))
    assert caught.value.partial.startswith(reply.text)
    assert reply.text or reply.reasoning
    assert not reply.finished


def test_endless_tool_calls_are_a_limit(serve):
    with pytest.raises(LimitError, match="more than 1,000 tool calls"):
        ask(serve(WAYS["calls"]), total_timeout=5).read()


@pytest.mark.parametrize("prefill", [False, True])
@pytest.mark.parametrize("messages", ["Hello", ["Hello"], 5, [{"role": "assistant", "content": 5}]])
def test_body_with_no_place_for_the_text_is_not_continued(serve, messages, prefill):
    strategy = resumable.Continuation(prefill=prefill)
    with pytest.raises(NotResumableError, match="cannot be continued") as caught:
        list(ask(serve(says(START)), {"messages": messages}, strategy=strategy))
    assert caught.value.partial == START


def test_body_that_cannot_be_prepared_is_a_usage_error(serve):
    url, seeded = serve(says(START)).url, resumable.Auto(seed=True)
    with pytest.raises(UsageError, match="not a valid gemini request"):
        resumable.generate(url + GEMINI, json={"generationConfig": True}, strategy=seeded)
    with pytest.raises(UsageError, match="not JSON compliant"):
        resumable.generate(f"{url}/v1/chat/completions", data='{"temperature": NaN}')


def resealed(checkpoint, path, value):
    content = holder = json.loads(json.dumps(checkpoint))
    del content["checksum"]
    *parents, key = path.split(".")
    for parent in parents:
        holder = holder[parent]
    holder[key] = value
    return content | {"checksum": checksum(content)}


def test_sealed_checkpoint_of_events_with_wrong_content_is_refused_at_once(serve):
    server = serve(WAYS["replay"])
    with resumable.events(server.url) as stream:
        next(stream)
    for path, value in [
        ("position", []),
        ("retry", "x"),
        ("retry", 10**400),
        ("stream_id", 5),
        ("state.location", 5),
        ("state.location", "http://127.0.0.1:9/elsewhere"),
        ("state.history.last_id", 5),
        ("state.history.ids", [1]),
    ]:
        with pytest.raises(CheckpointError):
            resumable.events(server.url, resume_from=resealed(stream.checkpoint(), path, value))


def test_sealed_checkpoint_of_a_reply_with_wrong_content_is_refused_at_once(serve):
    server = serve(says(START))
    with ask(server) as reply:
        next(reply)
    for path, value in [
        ("pieces", []),
        ("server", ["a", "b", 5]),
        ("job", 5),
        ("usage", 5),
        ("finish_reason", 2),
        ("tool_calls", [["id", "name", {}]]),
    ]:
        with pytest.raises(CheckpointError, match="damaged"):
            ask(server, resume_from=resealed(reply.checkpoint(), path, value))


def test_job_whose_id_is_not_unicode_can_be_asked_for():
    request = resumable.wire.messages.Request("POST", "http://127.0.0.1:9/v1/responses")
    dialect = resumable.dialects.choose(request.url, None)
    job = dialect.job(request.with_json({"background": True}), "resp_\ud800")
    assert job.poll().url.endswith("/responses/resp_%3F")


@pytest.mark.parametrize("view", ["read", "snapshots"])
def test_views_that_hold_a_reply_back_take_whatever_iteration_takes(monkeypatch, view):
    # The real limit is passed by the frames of some 200,000 one-word chunks.
    monkeypatch.setattr("resumable._replies.holdback.MAX_HELD_CHARS", 20_000)
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 9000}
    with FakeModel(" ".join(["word"] * 1000), diverge=False) as model:
        for path in ("/v1/chat/completions", "/v1/messages", "/api/chat"):
            reply = resumable.generate(model.url + path, json=body)
            assert (reply.read() if view == "read" else [*reply.snapshots()][-1]) == model.text
