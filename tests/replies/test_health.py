"""What the process remembers of an endpoint, and whom that holds for."""

import json
import logging
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import requests

import resumable
from resumable._replies import endpoints
from resumable.integrations.requests import Adapter
from resumable.integrations.sdk import http_client
from resumable.testing import Cut, FakeModel, FlakyProxy, forget
from tests.integrations.support import TLS, Api
from tests.platforms import needs_fork
from tests.replies.support import (
    CHAT,
    DONE,
    LLAMA,
    MESSAGES,
    OTHER,
    REST,
    START,
    TAIL,
    WHOLE,
    ask,
    chunks,
    finishes,
    hangs_up,
    refuses,
    says,
    stream,
    until_error,
    ways,
)
from tests.replies.test_failover import no_quota, spare, stalls

DOWN, UP = refuses(503), finishes(WHOLE)


class Clock:
    now = 1000.0


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(endpoints, "monotonic", lambda: clock.now)
    return clock


class Outage:
    """A first endpoint whose answer a test can change, and a fallback that works."""

    def __init__(self, serve):
        self.answer, self.spare_answer = DOWN, UP
        self.first = serve(lambda exchange: self.answer(exchange))
        self.second = serve(lambda exchange: self.spare_answer(exchange))

    def call(self, **options):
        return ask(self.first, fallbacks=spare(self.second), **options).read()

    def reached(self, calls=1, **options):
        """How many of so many calls in a row go to the first endpoint."""
        before = len(self.first.requests)
        assert [self.call(**options) for _ in range(calls)] == [WHOLE] * calls
        return len(self.first.requests) - before


@pytest.fixture
def outage(serve, clock):
    return Outage(serve)


def later(exchange):
    exchange.respond(429, "Later.", {"Retry-After": "40"})


def retired(exchange):
    exchange.respond(404, {"error": {"code": "model_not_found"}})


@pytest.mark.parametrize(
    ("failure", "tries"),
    [(DOWN, 3), (hangs_up, 3), (retired, 3), (no_quota, 1), (later, 1), (stalls, 1)],
)
def test_calls_stay_away_from_an_endpoint_that_is_down(outage, failure, tries):
    outage.answer = failure
    assert outage.reached(6, first_token_timeout=0.2 if failure is stalls else None) == tries


def test_of_many_threads_calls_few_reach_it(outage):
    with ThreadPoolExecutor(20) as pool:
        assert set(pool.map(lambda _: outage.call(), range(200))) == {WHOLE}
    assert len(outage.first.requests) <= 25


def test_pause_doubles_to_a_minute_and_a_success_ends_it(outage, clock):
    outage.reached(3)
    for pause in (5, 10, 20, 40, 60, 60):
        clock.now += pause - 0.5
        assert outage.reached() == 0
        clock.now += 0.5
        assert outage.reached(2) == 1
    outage.answer, clock.now = UP, clock.now + 60
    assert outage.reached(3) == 3


def test_servers_own_wait_is_the_pause(outage, clock):
    outage.answer = later
    outage.reached()
    clock.now += 39
    assert outage.reached() == 0
    clock.now += 1
    assert outage.reached() == 1


def test_one_call_at_a_time_tries_it_again(outage, clock):
    asked, go = threading.Event(), threading.Event()

    def slow(exchange):
        asked.set()
        go.wait(10)
        UP(exchange)

    outage.reached(3)
    outage.answer, clock.now = slow, clock.now + 5
    with ThreadPoolExecutor() as pool:
        trial = pool.submit(outage.call)
        asked.wait(10)
        clock.now += 1000
        assert outage.reached(2) == 0
        go.set()
    assert (trial.result(), outage.reached()) == (WHOLE, 1)


def test_call_that_is_closed_gives_up_its_turn(outage, clock):
    outage.reached(3)
    outage.answer, clock.now = stalls, clock.now + 5
    reply = ask(outage.first, fallbacks=spare(outage.second)).open()
    outage.answer = UP
    assert outage.reached() == 0
    reply.close()
    assert outage.reached() == 1


def test_it_is_still_tried_when_no_other_is_left(outage):
    outage.reached(3)
    outage.answer, outage.spare_answer = UP, DOWN
    assert outage.reached() == 1


def test_sdk_is_sent_past_it_and_still_gets_its_error(outage):
    sdk = Api("openai_chat", outage.first.url, fallbacks=spare(outage.second))
    assert [sdk.text() for _ in range(5)] == [WHOLE] * 5
    outage.answer, outage.spare_answer = refuses(401, "Bad key."), DOWN
    with pytest.raises(openai.AuthenticationError, match="Bad key"):
        sdk.text()
    assert len(outage.first.requests) == 4


def test_requests_own_fault_counts_for_nothing(outage):
    outage.answer = refuses(400)
    for _ in range(4):
        with pytest.raises(resumable.HTTPStatusError):
            outage.call()
    assert outage.second.requests == []


def test_outage_holds_for_one_key_and_model_whatever_else_differs(outage):
    outage.answer = no_quota
    assert outage.reached(headers={"api-key": "a", "X-Call": "1"}) == 1
    assert outage.reached(headers={"api-key": "a", "X-Call": "2"}) == 0
    assert outage.reached(headers={"api-key": "b"}) == 1
    assert outage.reached(headers={"api-key": "a"}, body={"model": "other"}) == 1
    assert outage.reached(headers=lambda: {"api-key": "c"}) == 1
    assert outage.reached(headers=lambda: {"api-key": "d"}) == 1
    forget()
    assert outage.reached(headers={"api-key": "a"}) == 1


class Vault:
    key = "a"

    def headers(self):
        return {"api-key": self.key}

    def sign(self, request):
        return request


VAULT = Vault()
SAME_CALLER = [
    lambda: {"headers": VAULT.headers},
    lambda: {"headers": lambda: {"api-key": "a"}},
    lambda: {"auth": VAULT.sign},
    lambda: {"auth": requests.auth.HTTPBasicAuth("user", "word")},
]


@pytest.mark.parametrize("caller", SAME_CALLER)
def test_caller_is_recognized_however_its_credentials_are_given(outage, caller):
    outage.answer = no_quota
    assert [outage.reached(**caller()) for _ in range(2)] == [1, 0]


def test_one_function_that_gives_two_keys_is_two_callers(outage):
    outage.answer, vault = no_quota, Vault()
    assert outage.reached(headers=vault.headers) == 1
    vault.key = "b"
    assert outage.reached(headers=vault.headers) == 1


def test_change_of_endpoint_is_one_warning_for_an_outage(outage, clock, caplog):
    outage.reached(5)
    outage.answer, clock.now = UP, clock.now + 5
    outage.reached()
    outage.answer = DOWN
    outage.reached(2)
    warnings = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert [outage.second.url in warning for warning in warnings] == [True, True]


def test_end_of_an_outage_is_logged_once(outage, clock, caplog):
    caplog.set_level(logging.INFO, "resumable")
    outage.reached(5)
    outage.answer, clock.now = UP, clock.now + 5
    outage.reached(3)
    back = [message for message in caplog.messages if "answers again" in message]
    assert [outage.first.url in message for message in back] == [True]


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_waits_for_no_lock_or_turn_of_its_parents(outage, clock):
    outage.reached(3)
    outage.answer, clock.now = stalls, clock.now + 5
    with ask(outage.first, fallbacks=spare(outage.second)).open() as reply:
        outage.answer, outage.spare_answer = UP, finishes(OTHER)
        with ThreadPoolExecutor(1) as holder:
            holder.submit(endpoints._lock.acquire).result()
            if not (child := os.fork()):
                os._exit(outage.call() != WHOLE)
            holder.submit(endpoints._lock.release).result()
        assert (os.waitpid(child, 0)[1], reply.finished) == (0, False)


def bare(text):
    return stream([*chunks(text), DONE], ending="end")


class TestWhatOneCallerTeaches:
    @pytest.mark.parametrize("caller", [dict, *SAME_CALLER, lambda: {"auth": lambda r: r}])
    def test_bare_end_of_an_endpoint_that_gives_reasons_is_never_whole(self, script, caller):
        server = script(UP, bare(START), bare(TAIL), bare(TAIL), finishes(TAIL + REST))
        ask(server, **caller()).read()
        assert "".join(ask(server, **caller())) == WHOLE

    def test_another_key_does_not_take_half_a_reply_for_whole(self, script):
        server = script(bare(WHOLE), bare(WHOLE), bare(OTHER), bare(START), UP)
        assert ask(server, headers={"api-key": "a"}).read() == WHOLE
        assert ask(server, headers={"api-key": "a"}).read() == OTHER
        assert ask(server, headers={"api-key": "b"}).read() == WHOLE

    @pytest.mark.parametrize(
        "caller",
        [
            lambda name: {"headers": {"Authorization": name}},
            lambda name: {"headers": {"X-Backend": name}},
            lambda name: {"headers": lambda: {"Authorization": name}},
            lambda name: {"params": {"team": name}},
            lambda name: {"auth": lambda request: request},
            lambda name: {"transport": resumable.RequestsTransport(requests.Session())},
            lambda name: {"body": {"provider": {"only": [name]}}},
        ],
    )
    def test_probe_of_one_backend_is_not_trusted_for_another(self, script, caller):
        server = script(says(START, LLAMA), finishes(REST), says(START), finishes(TAIL + REST))
        first = ask(server, **caller("a"))
        assert ("".join(first), ways(first)) == (WHOLE, ["Continuation prefill"])
        server.open_turn = False
        second = ask(server, **caller("b"))
        assert ("".join(second), ways(second)) == (WHOLE, ["Continuation prompt"])

    def test_probe_holds_for_the_same_callers_next_call(self, script):
        server = script(*[says(START, LLAMA), finishes(REST)] * 2)
        for call in "12":
            assert "".join(ask(server, headers={"api-key": "a", "X-Request-Id": call})) == WHOLE
        assert len(server.probes) == 2

    def test_substituted_id_goes_only_to_the_origin_that_was_asked(self, script):
        with FakeModel() as model, FlakyProxy(model.url, [Cut(events=9)]) as proxy:
            joined = list(Api("openai_responses", proxy.url).create())[-1].response.id
        other, body = script(refuses(400)), {"model": "m", "previous_response_id": joined}
        with requests.Session() as session:
            session.mount("http://", Adapter())
            session.post(f"{other.url}/v1/responses", json=body)
        assert other.requests[0].json() == body


class TestReports:
    def test_retired_model_moves_on_and_a_wrong_path_does_not(self, script):
        named = refuses(404, "The model `m` does not exist.")
        assert ask(script(named), fallbacks=spare(script(UP))).read() == WHOLE
        with pytest.raises(resumable.HTTPStatusError):
            ask(script(refuses(404, "No such method.")), fallbacks=spare(script())).read()

    def test_final_error_gives_each_endpoints_failure_and_those_left_out(self, always):
        first, second = always(says(START), DOWN), always(refuses(422, "No top_k here."))
        reply = ask(first, fallbacks=spare(second, headers={"api-key": "spare-secret"}))
        message = str(until_error(reply, resumable.RetriesExhaustedError)[1])
        assert all(part in message for part in ("503", second.url, "No top_k here."))
        reply = ask(always(DOWN), {"previous_response_id": "r"}, fallbacks=spare(second))
        message = str(until_error(reply, resumable.RetriesExhaustedError)[1])
        assert f"{second.url}{CHAT} was left out, since only the first endpoint knows" in message

    def test_under_an_sdk_that_is_a_warning(self, always, caplog):
        fallbacks = spare(always(refuses(422, "No top_k here.")))
        with pytest.raises(openai.InternalServerError):
            Api("openai_chat", always(DOWN).url, fallbacks=fallbacks).text()
        assert "No top_k here." in caplog.records[-1].getMessage()

    @pytest.mark.parametrize("stream", [True, False])
    def test_so_is_a_fallback_whose_patterns_do_not_fit(self, always, caplog, stream):
        fallbacks = [resumable.Endpoint(always(UP).url + CHAT, model={"other*": "x"})]
        with http_client(fallbacks=fallbacks, verify=TLS) as http:
            body = {"model": "m", "messages": MESSAGES, "stream": stream}
            assert http.post(always(DOWN).url + CHAT, json=body).status_code == 503
        assert "no pattern in its model= fits 'm'" in caplog.text

    def test_pattern_fits_in_any_letter_case(self):
        endpoint = resumable.Endpoint(f"http://h{CHAT}", model={"Claude* ": "big", "*": "small"})
        assert [endpoint.model_for(name) for name in ("claude-x", "CLAUDE", "m")] == [
            *("big", "big", "small")
        ]

    def test_background_call_never_changes_origin(self, always, script):
        path, second = "/v1/responses", script()
        fallbacks = [resumable.Endpoint(second.url + path)]
        reply = ask(always(DOWN), {"background": True}, path=path, fallbacks=fallbacks)
        assert "background job" in str(until_error(reply, resumable.RetriesExhaustedError)[1])

    def test_recovery_names_both_ends(self, script):
        first, second = script(DOWN), script(UP)
        reply = ask(first, fallbacks=spare(second, model="big"))
        reply.read()
        [r] = reply.recoveries
        assert (r.url, r.model) == (first.url + CHAT, "m")
        assert (r.next_url, r.next_model) == (second.url + CHAT, "big")

    @pytest.mark.parametrize("sdk", [False, True])
    @pytest.mark.parametrize(
        ("answers", "expected"),
        [
            ([says(START), finishes(TAIL + REST)], (True, 2)),
            ([says(START), refuses(401)], (False, 1)),
            ([refuses(401)], (False, 0)),
            ([stream(chunks(START), ending="stall")], (False, 1)),
        ],
        ids=["finished", "failed", "refused", "closed"],
    )
    def test_on_finish_is_called_once(self, script, sdk, answers, expected):
        seen, server = [], script(*answers)
        options = {"on_finish": lambda r: seen.append((r.finished, len(r.generations)))}
        try:
            api = Api("openai_chat", server.url, **options) if sdk else None
            with api.create() if sdk else ask(server, **options) as items:
                for _ in items:
                    if len(answers) == 1:
                        break
        except (resumable.StreamError, openai.APIError):
            assert not expected[0]
        assert seen == [expected]

    def test_on_finish_hears_of_a_reply_that_a_loop_has_left(self, script):
        seen = []
        for _ in ask(script(says(START)), on_finish=lambda reply: seen.append(reply.text)):
            break
        assert seen == ["The"]

    def test_fault_in_on_finish_is_logged_and_costs_no_answer(self, script, caplog):
        assert ask(script(UP), on_finish=json.dumps).read() == WHOLE
        assert caplog.records[-1].exc_info[0] is TypeError
