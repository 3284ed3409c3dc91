"""Which request follows a cut, and how the user learns of it."""

import io
import logging
import pickle

import pytest

import resumable
from resumable import (
    DivergedError,
    ExpiredError,
    GapError,
    LastEventId,
    NotResumableError,
    Rejoin,
    Restart,
)
from resumable.strategies.base import State
from tests.core.support import END, cut, hang_up, read, script, sent, sse, status, strings

JOB = {"json": {"job": 1}}
STREAM_ID = "Resumable-Stream-Id"


def methods(run):
    return [request.method for request in run.server.requests]


def plain(*data):
    return "".join(f"data: {each}\n\n" for each in data)


@pytest.mark.parametrize("failure", [hang_up, "", "data: half", status(500)])
def test_get_that_delivered_nothing_is_sent_again(play, failure):
    run = play(failure, plain("a") + END)
    assert (run.data, run.error, run.stream.recoveries[0].strategy) == (["a"], None, "Resend")


def test_get_that_delivered_only_heartbeats_is_sent_again(play):
    run = play("event: ping\ndata: .\n\n", sse(1) + END)
    assert (run.data, run.error) == ([".", "1"], None)


@pytest.mark.parametrize("code", [408, 429, 503, 529])
def test_refused_post_is_sent_again_with_its_body_and_stream_id(play, code):
    run = play(status(code), sse(1) + END, method="POST", data=io.BytesIO(b"body"))
    assert (run.data, [request.body for request in run.server.requests]) == (["1"], [b"body"] * 2)
    first, second = sent(run.server, STREAM_ID)
    assert first and first == second


def test_post_that_was_never_sent_is_tried_again(serve, transport):
    server = serve(hang_up)
    server.close()
    run = read(server.url, transport=transport, **JOB)
    assert (type(run.error), len(run.waits)) == (resumable.RetriesExhaustedError, 2)


@pytest.mark.parametrize("failure", [hang_up, "", sse(1), status(500), status(502), status(504)])
def test_post_that_may_have_run_is_never_sent_again(play, transport, failure):
    run = play(failure, transport=transport, **JOB)
    assert (type(run.error), run.requests) == (NotResumableError, 1)
    assert "strategy=LastEventId()" in str(run.error)


def test_post_whose_redirect_is_refused_is_not_sent_again(play):
    run = play(status(303, headers={"Location": "/job"}), status(503), **JOB)
    assert (type(run.error), methods(run)) == (NotResumableError, ["POST", "GET"])


def test_post_that_redirects_resumes_at_the_target(play):
    run = play(status(303, headers={"Location": "/job"}), sse(1), sse(2) + END, **JOB)
    assert (run.data, methods(run)) == (["1", "2"], ["POST", "GET", "GET"])


def test_post_resumes_by_get_at_its_location(play):
    run = play(cut(sse(1), headers={"Location": "/job"}), sse(2) + END, **JOB)
    again = run.server.requests[1]
    assert (run.data, again.method, again.body) == (["1", "2"], "GET", None)
    assert (again.url, again.headers["Last-Event-ID"]) == (f"{run.server.url}/job", "1")


def test_location_at_another_origin_is_not_used(play, serve):
    other = serve(script(END))
    run = play(cut(sse(1), headers={"Location": other.url}), **JOB)
    assert (type(run.error), other.requests) == (NotResumableError, [])


def test_post_resumes_once_the_server_confirms_the_stream(play):
    echo = {STREAM_ID: "s1"}
    run = play(cut(sse(1), headers=echo), cut(sse(2) + END, headers=echo), stream_id="s1", **JOB)
    assert (run.data, sent(run.server, "Resumable-Resume")) == (["1", "2"], [None, "1"])


def test_confirmed_stream_that_is_not_confirmed_again_has_diverged(play):
    run = play(cut(sse(1), headers={STREAM_ID: "s1"}), sse(2) + END, stream_id="s1", **JOB)
    assert (run.data, type(run.error)) == (["1"], DivergedError)


def test_events_without_ids_are_not_asked_for_again(play):
    run = play(plain("a", "b", "c"))
    assert (run.data, type(run.error), run.requests) == (["a", "b", "c"], NotResumableError, 1)
    assert all(word in str(run.error) for word in ("3 events", "Restart()", "Rejoin()", "EOF"))


def test_id_of_an_unfinished_event_is_not_sent(play):
    run = play(sse(1) + "id: 2\ndata: 2\n", sse(2) + END)
    assert (run.data, sent(run.server)) == (["1", "2"], [None, "1"])


def test_id_only_block_moves_the_position_and_is_not_delivered(play):
    run = play("id: a\n\n", plain("x") + END)
    assert ([(e.id, e.data) for e in run.events], sent(run.server)) == ([("a", "x")], [None, "a"])


@pytest.mark.parametrize("code", [404, 410])
def test_missing_position_has_expired(play, code):
    run = play(sse(1), status(code))
    assert (type(run.error), run.error.__cause__.status_code) == (ExpiredError, code)
    assert type(play(status(code)).error) is resumable.HTTPStatusError


def test_gap_is_an_error_unless_allowed(play):
    steps = sse(1, 2, 3), sse(5) + END
    assert type(play(*steps).error) is GapError
    assert play(*steps, strategy=LastEventId(allow_gaps=True)).data == strings(1, 2, 3, 5)


def test_mercure_hub_that_lost_the_id_is_a_gap(play):
    run = play(sse("a"), cut(sse("z"), headers={"Mercure-Last-Event-ID": "earliest"}))
    assert (run.data, type(run.error)) == (["a"], GapError)


def test_last_event_id_sends_a_post_again(play):
    run = play(sse(1), sse(2) + END, strategy=LastEventId(), **JOB)
    assert (run.data, methods(run), sent(run.server)) == (["1", "2"], ["POST"] * 2, [None, "1"])


def test_rejoin_goes_on_without_ids(play):
    assert play(plain("a"), plain("a", "c") + END, strategy=Rejoin()).data == ["a", "a", "c"]


def test_rejoin_accepts_gaps_and_resets_but_drops_replays(play):
    run = play(sse(1, 2, 3), sse(3, 7), "id: 1\ndata: new\n\n" + END, strategy=Rejoin())
    assert (run.data, run.error) == (strings(1, 2, 3, 7, "new"), None)


def test_rejoin_gives_up_an_expired_id_once_and_still_drops_replays(play):
    run = play(sse(1, 2), status(410), sse(2, 3), status(410), strategy=Rejoin())
    assert (run.data, type(run.error)) == (strings(1, 2, 3), ExpiredError)
    assert sent(run.server) == [None, "2", None, "3", None]


def test_restart_skips_the_verified_prefix_whatever_the_ids_and_pings(play):
    again = "event: ping\ndata: .\n\nid: x\n" + plain(1, 2, 3) + END
    run = play(sse(1, 2), plain(1), again, strategy=Restart(), **JOB)
    assert (run.data, run.error, sent(run.server)) == (strings(1, 2, 3), None, [None] * 3)


@pytest.mark.parametrize(
    "again",
    [plain(1, "x", 3), plain(1) + "event: undo\n" + plain(2, 3), plain(1) + END, status(204)],
)
def test_restart_that_differs_or_ends_early_has_diverged(play, again):
    run = play(plain(1, 2), again, strategy=Restart())
    assert (run.data, type(run.error)) == (["1", "2"], DivergedError)


def test_restart_notices_a_difference_beyond_the_window(play):
    run = play(
        plain(*range(1500)), plain(*range(1400), "x", *range(1401, 1600)), strategy=Restart()
    )
    assert (len(run.data), type(run.error)) == (1500, DivergedError)


def test_own_strategy_needs_only_a_next_request(play):
    class Offset(resumable.Strategy):
        def start(self, source):
            class After(State):
                def next_request(self, cut):
                    return source.request.with_query({"after": str(cut.delivered)})

            return After()

    run = play(plain("a", "b"), plain("c") + END, strategy=Offset())
    assert (run.data, run.stream.recoveries[0].strategy) == (["a", "b", "c"], "Offset")
    assert run.server.requests[1].url.endswith("?after=2")


def test_recovery_is_logged_passed_on_and_listed(play, caplog):
    seen = []
    with caplog.at_level(logging.INFO, "resumable"):
        run = play(sse(1, 2), status(503), END, on_recovery=seen.append)
    assert seen == run.stream.recoveries
    assert [(type(r.cause), r.strategy, r.position, r.attempt, r.detail) for r in seen] == [
        (resumable.TransportError, "LastEventId", 2, 1, "2"),
        (resumable.HTTPStatusError, "LastEventId", 2, 2, "2"),
    ]
    assert [recovery.delay for recovery in seen] == run.waits
    logged = [(r.levelname, r.cause, r.strategy, r.position, r.url) for r in caplog.records]
    assert logged[0] == ("INFO", "TransportError", "LastEventId", 2, run.server.url)
    assert len(logged) == 2


def test_recoveries_keep_no_frames_alive(play):
    errors = [play(hang_up, END).stream.recoveries[0].cause]
    for error in errors:
        errors += {error.__cause__, error.__context__} - {None}
    assert len(errors) > 2
    assert not any(error.__traceback__ for error in errors)


def test_list_of_recoveries_is_bounded(play, monkeypatch):
    monkeypatch.setattr("resumable._core.loop.MAX_RECOVERIES", 3)
    run = play(*map(sse, range(1, 7)), END)
    assert [recovery.position for recovery in run.stream.recoveries] == [4, 5, 6]


@pytest.mark.parametrize(
    "last",
    [status(403, "no"), status(410), sse(9), "id: 3\ndata: x\n\nid: 1\ndata: x\n\n", hang_up],
)
def test_errors_pickle_with_their_fields_and_checkpoint(play, last):
    error = play(sse(1, 2, 3), last, policy={"stop": lambda s: s.attempt_number > 1}).error
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
    assert copy.checkpoint["position"] >= 3
