"""Backoff, giving up, a user's policy, and stalls."""

import logging
import random
import time
from types import SimpleNamespace

import pytest
import tenacity

import resumable
from resumable import HTTPStatusError, RetriesExhaustedError, TotalTimeoutError, Until
from tests.core.support import END, cut, no_sleep, read, script, sent, sse, stall, status, tidy

PING = "event: ping\ndata: .\n\n"


@pytest.fixture
def slow(monkeypatch):
    """`slow(seconds, body)` is a response that the loop takes to have lasted that long."""
    skipped = []
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped))
    monkeypatch.setattr("resumable._core.loop.time", clock)
    feed = resumable._events.reader.EventReader.feed

    def slow_feed(reader, chunk, out):
        if chunk.startswith(b":"):
            skipped.append(float(chunk[1:].split()[0]))
        feed(reader, chunk, out)

    monkeypatch.setattr("resumable._events.reader.EventReader.feed", slow_feed)
    return lambda seconds, body="": f":{seconds}\n\n{body}"


def test_waits_start_short_and_double_to_30_s_until_two_minutes_are_spent(play):
    run = play(sse(1), status(503))
    assert run.waits[0] < 0.1
    for wait, full in zip(run.waits[1:9], [0.5, 1, 2, 4, 8, 16, 30, 30], strict=True):
        assert 0.75 * full <= wait < full
    assert (type(run.error), type(run.error.__cause__)) == (RetriesExhaustedError, HTTPStatusError)
    assert 110 < sum(run.waits) <= 120


def test_three_tries_if_no_response_was_ever_accepted(play):
    run = play(status(503), until=Until.FOREVER)
    assert (type(run.error), run.requests) == (RetriesExhaustedError, 3)
    assert 0.375 <= run.waits[0] <= 0.5


def test_forever_waits_out_any_outage(play):
    run = play(sse(1), *[status(503)] * 15, sse(2), status(204), until=Until.FOREVER)
    assert (run.data, run.error) == (["1", "2"], None)
    assert sum(run.waits) > 200


def test_new_events_renew_the_budget(play):
    busy = status(503, headers={"Retry-After": "100"})
    run = play(sse(1), busy, sse(2), busy, sse(3) + END)
    assert (run.error, [wait < 0.1 for wait in run.waits]) == (None, [True, False] * 2)


def test_heartbeats_and_id_only_blocks_are_not_progress(play):
    steps = [f"event: ping\ndata: {n}\n\nid: x{n}\n\n" for n in range(30)]
    assert type(play(sse(1), *steps, END).error) is RetriesExhaustedError


@pytest.mark.parametrize("seconds, error", [(20, type(None)), (15, RetriesExhaustedError)])
def test_quiet_connection_that_the_server_kept_renews_the_budget(play, slow, seconds, error):
    assert type(play(sse(1), *[slow(seconds)] * 14, END).error) is error


def test_quiet_connection_that_we_timed_out_does_not_renew(play, slow):
    policy = {"stop": tenacity.stop_after_attempt(2)}
    run = play(sse(1), stall(slow(60)), END, timeout=(5, 0.1), policy=policy)
    assert type(run.error) is RetriesExhaustedError


def test_slow_replay_is_not_a_quiet_connection(play, slow):
    run = play(sse(1, 2), *[slow(60, sse(1))] * 5, END)
    assert (type(run.error), run.requests) == (RetriesExhaustedError, 4)


def test_unnamed_pings_do_not_count_as_a_server_that_only_replays(play):
    run = play(sse(1) + "data: ping\n\n", *["data: ping\n\n"] * 4, sse(2) + END)
    assert (run.data, run.error) == (["1", "ping", "2"], None)


def test_retry_field_is_a_floor_that_outlives_its_connection(play):
    assert play("retry: 7000\n" + sse(1), sse(2), status(503), END).waits == [7, 7, 7]


@pytest.mark.parametrize(
    "step, until, wait",
    [
        (status(429, headers={"Retry-After": "121"}), None, 121),
        ("retry: 121000\n\n", None, 121),
        (status(429, headers={"Retry-After": "90000"}), Until.FOREVER, 90000),
        ("retry: 90000000\n\n", Until.FOREVER, 90000),
    ],
)
def test_wait_beyond_the_budget_or_a_day_raises_at_once(play, step, until, wait):
    run = play(sse(1), step, status(204), until=until)
    assert (type(run.error), run.error.retry_after) == (RetriesExhaustedError, wait)
    assert sum(run.waits) < 0.1


def test_transient_statuses_are_retried(play):
    steps = [status(code) for code in (408, 429, 500, 502, 503, 504, 529)]
    assert play(sse(1), *steps, END).error is None


@pytest.mark.parametrize(
    "step",
    [
        *map(status, (400, 401, 403, 422, 501)),
        status(429, {"error": {"code": "insufficient_quota"}}),
    ],
)
def test_other_statuses_and_exhausted_quota_are_not(play, step):
    run = play(sse(1), step, END)
    assert (type(run.error), run.requests) == (HTTPStatusError, 2)


def test_bad_certificate_is_not_retried(serve, tls, transport):
    run = read(serve(script(END), tls.context).url, transport=transport)
    assert (type(run.error), run.waits) == (resumable.TransportError, [])


@pytest.mark.parametrize("error", [ConnectionError("mine"), resumable.TransportError("mine")])
def test_callers_own_exception_is_not_retried(serve, error):
    calls = []

    def headers():
        calls.append(1)
        raise error

    with pytest.raises(type(error), match=r"^mine$"):
        list(resumable.events(serve(script(END)).url, headers=headers, retry=no_sleep()))
    assert len(calls) == 1


def test_401_gets_one_more_try_with_fresh_headers(play):
    tokens = iter("abcdefg")
    run = play(sse(1), status(401), sse(2), status(401), headers=lambda: {"X-T": next(tokens)})
    assert (run.data, run.error.status_code) == (["1", "2"], 401)
    assert sent(run.server, "X-T") == list("abcde")


def test_users_stop_replaces_all_three_rules(play):
    policy = {"stop": tenacity.stop_after_attempt(14)}
    for steps in [[status(503)], [sse(1)], [sse(1), status(503)]]:
        run = play(*steps, policy=policy)
        assert (type(run.error), run.requests) == (RetriesExhaustedError, 14)


def test_progress_renews_a_users_budget(play):
    run = play(*map(sse, range(1, 6)), END, policy={"stop": tenacity.stop_after_attempt(2)})
    assert (len(run.data), run.error) == (5, None)


def test_servers_wait_beyond_a_users_stop_raises_at_once(play):
    busy = status(503, headers={"Retry-After": "11"})
    run = play(busy, policy={"stop": tenacity.stop_after_delay(10)})
    assert (run.error.retry_after, run.waits) == (11, [])


def test_users_wait_is_used_above_the_servers_floor(play):
    busy = status(503, headers={"Retry-After": "5"})
    assert play(sse(1), busy, END, policy={"wait": tenacity.wait_fixed(2)}).waits == [2, 5]


def test_users_retry_decides_what_is_transient(play):
    policy = {"retry": tenacity.retry_if_exception(lambda e: getattr(e, "status_code", 0) == 409)}
    run = play(status(409), status(503), END, policy=policy)
    assert (run.error.status_code, run.requests) == (503, 2)


def test_users_retry_cannot_break_the_promise(play):
    policy = {"retry": tenacity.retry_always}
    assert play(status(500), json={}, policy=policy).requests == 1
    assert type(play(sse(1, 2, 3), sse(9), sse(4) + END, policy=policy).error) is resumable.GapError


def test_users_before_sleep_sees_the_failure_and_the_wait(play, caplog):
    hook = tenacity.before_sleep_log(logging.getLogger("app"), logging.WARNING)
    play(status(503, headers={"Retry-After": "3"}), END, policy={"before_sleep": hook})
    (message,) = caplog.messages
    assert " in 3" in message and "HTTPStatusError" in message


def test_events_have_a_read_timeout_of_300_s(play):
    assert play(END).stream.response.request.timeout == (10, 300)


def test_read_timeout_is_a_cut(play, transport):
    run = play(stall(sse(1)), sse(2) + END, timeout=(5, 0.1), transport=transport)
    assert (run.data, run.stream.recoveries[0].cause.timed_out) == (["1", "2"], True)


def heartbeats(exchange):
    exchange.start()
    exchange.send(sse(1))
    while True:
        exchange.send(f":\n\n{PING}")
        exchange.pause(0.005)


def test_progress_timeout_cuts_through_heartbeats(play, transport):
    run = play(heartbeats, sse(2) + END, progress_timeout=0.1, transport=transport)
    assert [data for data in run.data if data != "."] == ["1", "2"]
    assert "progress_timeout" in str(run.stream.recoveries[0].cause)


def test_events_reset_progress_timeout_and_the_callers_time_is_no_stall(serve):
    def handler(exchange):
        exchange.start()
        for number in range(1, 9):
            exchange.send(sse(number))
            exchange.pause(0.3 if number == 1 else 0.04)
        exchange.send(END)

    stream = resumable.events(serve(handler).url, progress_timeout=0.2)
    next(stream)
    time.sleep(0.3)
    assert (len(list(stream)), stream.recoveries) == (7, [])


@pytest.mark.parametrize("step", [heartbeats, lambda exchange: exchange.stall()])
def test_total_timeout_raises(play, transport, step):
    run = play(step, total_timeout=0.05, transport=transport)
    assert (type(run.error), run.waits) == (TotalTimeoutError, [])


def test_wait_that_would_pass_total_timeout_raises_at_once(play):
    run = play(cut("retry: 9000\n" + sse(1)), total_timeout=8)
    assert (type(run.error), run.waits) == (TotalTimeoutError, [])


@pytest.mark.parametrize(
    "ends, options", [(tidy, {}), (cut, {"until": Until.FOREVER}), (tidy, {"feed": "couchdb"})]
)
def test_feed_that_keeps_quiet_connections_for_2_s_is_rejoined_at_once(play, slow, ends, options):
    run = play(*[ends(slow(2))] * 80, status(204), **options)
    assert (run.error, max(run.waits) < 0.1) == (None, True)


def test_jitter_neither_uses_nor_disturbs_the_global_generator(play):
    runs, before = [], random.getstate()
    for _ in range(2):
        runs.append(play(sse(1), status(503), status(503), END).waits)
    assert (random.getstate() == before, runs[0] != runs[1]) == (True, True)
