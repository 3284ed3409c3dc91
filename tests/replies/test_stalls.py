"""The limits on a stall. A transport plays each script on a clock of its own, so none waits."""

import json
import math
import time

import httpx2
import pytest
import requests

import resumable
from resumable._core import clock
from resumable._core.connection import Connection
from resumable._core.reader import StallLimit
from resumable._replies import stalls
from resumable.errors import TransportError
from resumable.integrations.requests import Adapter
from resumable.server.gateway import Gateway
from resumable.transports.base import Response, Transport
from resumable.wire.messages import PROBE, Headers
from tests.dialects.support import NO_WAIT
from tests.integrations import test_boto3
from tests.integrations.support import Api
from tests.odd.formats import Anthropic, Converse
from tests.odd.formats import encode as encode_in
from tests.replies.support import (
    CHAT,
    HOSTED,
    MESSAGES,
    REST,
    START,
    TAIL,
    TOOLS,
    WHOLE,
    chunks,
    encode,
    finishes,
    numbered,
    refuses,
)
from tests.replies.test_failover import spare

PING, EMPTY = ": keep-alive\n\n", encode({"id": "one", "choices": [{"delta": {}}]})
HANG = [math.inf]


def sends(events):
    return [encode(event) for event in events]


def pings(ping=PING):
    return [2, ping] * 1000


ALL, ITS_REST = sends(chunks(WHOLE, finish="stop")), sends(chunks(TAIL + REST, finish="stop"))
OPENED, BEGUN = sends(chunks()), sends(chunks(START))


class Stage(Transport):
    """A script is a list of text to send, and of seconds to wait. It is asked for by host."""

    def __init__(self, monkeypatch):
        self.now, self.asked, self.scripts = 0.0, [], {}
        monkeypatch.setattr(clock, "monotonic", lambda: self.now)
        monkeypatch.setattr(Connection, "limit", lambda _, at: setattr(self, "deadline", at))
        monkeypatch.setattr(Connection, "expired", property(lambda _: self.now >= self.deadline))

    def wait(self, seconds):
        self.now = min(self.now + seconds, self.deadline)
        if self.now >= self.deadline:
            raise TransportError("Aborted, or timed out for ever.", transient=self.now < math.inf)

    def send(self, request, abort):
        if PROBE in request.headers:
            return Played(self, ["{}"])
        host = request.url.split("/")[2]
        self.asked.append((host, self.now))
        script = self.scripts[host].pop(0)
        if not isinstance(script[0], str):
            self.wait(script[0])
            script = script[1:]
        return Played(self, script)

    def play(self, first, second=None, body=(), path=CHAT, **options):
        """The text, and when each request went where."""
        self.scripts = {"first": list(first), "second": list(second or ())}
        fallbacks = [resumable.Endpoint(f"http://second{path}")] if second else None
        body = {"model": "m", "messages": MESSAGES, **dict(body)}
        options |= {"transport": self, "retry": NO_WAIT, "timeout": None, "fallbacks": fallbacks}
        try:
            text = "".join(resumable.generate(f"http://first{path}", json=body, **options))
        except TransportError:
            text = "never cut"
        return text, self.asked[1:]


class Played(Response):
    status, headers = 200, Headers({"Content-Type": "text/event-stream"})

    def __init__(self, stage, script):
        self.stage, self.script = stage, iter(script)

    def read(self, decode=True):
        for item in self.script:
            if isinstance(item, str):
                return item.encode()
            self.stage.wait(item)
        return b""

    def close(self):
        pass


@pytest.fixture
def stage(monkeypatch):
    return Stage(monkeypatch)


@pytest.mark.parametrize(
    ("script", "body", "alone", "with_fallback"),
    [
        (BEGUN + HANG, {}, 120, 30),
        (BEGUN + pings(), {}, 120, 30),
        (BEGUN + pings(EMPTY), {}, 120, 30),
        (BEGUN + HANG, {"tools": TOOLS}, 600, 300),
        (BEGUN + pings(), {"tools": TOOLS}, 1800, 600),
        (BEGUN + pings("data: {}\n\n"), {}, 120, 30),
        (OPENED + pings('event: status\ndata: {"busy": true}\n\n'), {}, 1800, 600),
        (HANG, {}, 600, 300),
        (OPENED + HANG, {}, 600, 300),
        (OPENED + pings(), {}, 1800, 600),
        (OPENED + pings(EMPTY), {}, 1800, 600),
        ([*BEGUN[:-1], 8, BEGUN[-1], *HANG], {}, 8 + 160, 8 + 160),
        ([*BEGUN[:-1], 25, BEGUN[-1], *HANG], {}, 25 + 300, 25 + 300),
        ([*BEGUN[:1], 200, *BEGUN[1:], *HANG], {}, 200 + 120, 200 + 30),
    ],
)
@pytest.mark.parametrize("ready", [False, True])
def test_default_limits(stage, script, body, alone, with_fallback, ready):
    result = stage.play([script, ALL], [ALL] if ready else None, body)
    assert result == (WHOLE, [("second", with_fallback) if ready else ("first", alone)])


def test_block_that_has_ended_is_no_longer_in_the_text(stage):
    *begun, stop, delta, end = (
        encode_in("anthropic", [e]).decode() for e in Anthropic().whole(WHOLE)
    )
    script = [*begun, stop, 200, delta, end]
    assert stage.play([script], [ALL], path="/v1/messages") == (WHOLE, [])


@pytest.mark.parametrize(
    "options",
    [
        {"body": HOSTED},
        {"max_generations": 0},
        {"body": {"audio": {"voice": "a"}}},
        {"strategy": resumable.LastEventId()},
        {"progress_timeout": math.inf},
    ],
)
def test_stream_with_no_way_on_is_never_cut(stage, options):
    assert stage.play([[*BEGUN, 5000, *ALL[len(BEGUN) :]]], [ALL], **options) == (WHOLE, [])


def test_one_free_resume_comes_before_the_fallback(stage):
    first = [sends(numbered(chunks(START))) + HANG, HANG]
    assert stage.play(first, [ITS_REST]) == (WHOLE, [("first", 30), ("second", 30 + 600)])


def test_each_stall_doubles_the_limit_so_a_slow_model_finishes(stage):
    slow = [OPENED[0], 15, *ALL[1:]]
    assert stage.play([slow] * 3, progress_timeout=5) == (WHOLE, [("first", 5), ("first", 15)])


def test_time_in_stalls_does_not_spend_the_retry_budget(stage):
    seen = []
    result = stage.play([[2000, *ALL]] * 3, on_recovery=seen.append)
    assert result == (WHOLE, [("first", 600), ("first", 1800)])
    assert [recovery.attempt for recovery in seen] == [1, 1]


def test_empty_events_do_not_hold_off_the_callers_limit(stage):
    assert stage.play([BEGUN + pings(EMPTY)], [ALL], progress_timeout=9) == (WHOLE, [("second", 9)])


def test_first_token_timeout_covers_headers_and_openings_and_no_later_gap(stage):
    first, slow = [3, *OPENED, 1, EMPTY, *HANG], [*BEGUN, 20, *ALL[len(BEGUN) :]]
    assert stage.play([first], [slow], first_token_timeout=5) == (WHOLE, [("second", 5)])


def test_first_token_timeout_needs_a_ready_fallback(stage):
    slow = [8, *ALL]
    assert stage.play([slow], first_token_timeout=5) == (WHOLE, [])
    stage.asked.clear()
    assert stage.play([slow], [slow], first_token_timeout=5) == (WHOLE, [("second", 8 + 5)])


def through_sdk(first, fallbacks, **options):
    return Api("openai_chat", first.url, {"timeout": None}, fallbacks=fallbacks, **options).text()


def through_adapter(first, fallbacks, **options):
    with requests.Session() as session:
        session.mount("http://", Adapter(fallbacks=fallbacks, **options))
        return text_in(session.post(first.url + CHAT, json=STREAMED))


def through_gateway(first, fallbacks, **options):
    gateway = Gateway(first.url, fallbacks=fallbacks, **options)
    try:
        with httpx2.Client(transport=httpx2.WSGITransport(gateway)) as client:
            return text_in(client.post(f"http://127.0.0.1{CHAT}", json=STREAMED))
    finally:
        gateway.close()


def text_in(response):
    data = [json.loads(line[6:]) for line in response.text.splitlines() if line[6:7] == "{"]
    return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in data)


STREAMED = {"model": "m", "messages": MESSAGES, "stream": True}
DOORS = pytest.mark.parametrize("door", [through_sdk, through_adapter, through_gateway])


@DOORS
@pytest.mark.parametrize("options", [{}, {"first_token_timeout": 0.15}])
def test_other_clients_wait_for_headers_is_limited(script, monkeypatch, door, options):
    if not options:
        monkeypatch.setattr(stalls, "ELSEWHERE", (None, StallLimit(0.15, 0.15)))
        monkeypatch.setattr(stalls, "has_way_on", lambda reply, only_exactly: reply.at == 0)
    first, second = script(lambda exchange: exchange.stall()), script(finishes(WHOLE))
    assert door(first, spare(second), **options) == WHOLE


def late(exchange):
    exchange.pause(0.3)
    finishes(WHOLE)(exchange)


@DOORS
def test_slow_model_finishes_for_another_client_too(always, monkeypatch, door):
    monkeypatch.setattr(stalls, "ELSEWHERE", (StallLimit(0.2, 0.2), None))
    assert door(always(late), []) == WHOLE


@DOORS
def test_dead_spare_does_not_fail_a_slow_first_endpoint(always, door):
    assert door(always(late), spare(always(refuses(503))), first_token_timeout=0.05) == WHOLE


@DOORS
@pytest.mark.parametrize("status", [200, 503])
def test_body_that_never_comes_does_not_hold_up_the_fallback(script, monkeypatch, door, status):
    def silent(exchange):
        exchange.start(status, content_type="text/plain")
        exchange.stall()

    monkeypatch.setattr("resumable._replies.handover.ERROR_BODY_SECONDS", 0.1)
    options = {"first_token_timeout": 0.15} if status == 200 else {}
    assert door(script(silent), spare(script(finishes(WHOLE))), **options) == WHOLE


@DOORS
@pytest.mark.parametrize("headers", [{}, {"Connection": "close"}])
def test_that_limit_does_not_stay_on_the_body(script, door, headers):
    def slow(exchange):
        exchange.start(headers=headers)
        exchange.send("".join(BEGUN))
        time.sleep(0.5)
        exchange.send("".join(ALL[len(BEGUN) :]))
        exchange.end()

    assert door(script(slow), spare(script()), first_token_timeout=0.4) == WHOLE


def test_boto3s_wait_for_headers_is_limited(script):
    def answers(exchange):
        exchange.start(content_type="application/vnd.amazon.eventstream")
        exchange.send(encode_in("bedrock_converse", Converse().whole(WHOLE)))
        exchange.end()

    fallbacks = [resumable.Endpoint(script(answers).url + "/model/m/converse-stream")]
    first = script(lambda exchange: exchange.stall())
    client = test_boto3.bedrock(first.url, fallbacks=fallbacks, first_token_timeout=0.15)
    assert test_boto3.text_in(test_boto3.stream(client, "converse")) == WHOLE


def test_boto3s_own_retry_is_credited_to_the_first_endpoint(script):
    def answers(exchange):
        exchange.start(content_type="application/vnd.amazon.eventstream")
        exchange.send(encode_in("bedrock_converse", Converse().whole(WHOLE)))
        exchange.end()

    first = script(lambda exchange: exchange.respond(503, "{}", {"Retry-After": "9"}), answers)
    fallbacks = [resumable.Endpoint(script(refuses(503)).url + "/model/m/converse-stream")]
    events = test_boto3.stream(test_boto3.bedrock(first.url, fallbacks=fallbacks), "converse")
    assert test_boto3.text_in(events) == WHOLE
    assert [run.url.startswith(first.url) for run in events.reply.generations] == [True]
