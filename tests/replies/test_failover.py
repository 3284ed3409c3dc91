"""Going on at another endpoint, and what never goes there."""

import json
from dataclasses import replace

import httpx2
import openai
import pytest
import requests
import tenacity

import resumable
from resumable import Endpoint, HTTPStatusError, NotResumableError, UsageError
from resumable.integrations.sdk import http_client
from resumable.strategies import seams
from resumable.strategies.base import Regeneration
from resumable.testing import Cut, FakeModel, FlakyProxy
from tests.dialects.assemblers import assemble
from tests.dialects.support import NO_WAIT, PATHS, body_for
from tests.integrations.support import APIS, Api
from tests.replies.support import (
    CHAT,
    HOSTED,
    LATER,
    MESSAGES,
    OVERLOADED,
    REST,
    START,
    TAIL,
    WHOLE,
    ask,
    bodies,
    chunks,
    finishes,
    hangs_up,
    refuses,
    says,
    stream,
    until_error,
    ways,
)

SECRET = "first-secret"


def spare(server, **options):
    return [Endpoint(server.url + CHAT, **options)]


def no_quota(exchange):
    exchange.respond(429, {"error": {"type": "insufficient_quota", "message": "No quota."}})


def stalls(exchange):
    stream(chunks(), ending="stall")(exchange)


def all_that_went_to(server):
    sent = [*server.requests, *server.probes]
    return json.dumps([(r.url, dict(r.headers), r.body.decode()) for r in sent])


def test_fallback_that_cannot_take_the_body_is_left_out_when_it_is_needed(script, caplog):
    first, second = script(refuses(503), finishes(WHOLE)), script(finishes(WHOLE))
    odd = {"model": "m", "messages": [{"role": "assistant", "tool_calls": ["call"]}]}
    reply = resumable.generate(first.url + CHAT, json=odd, fallbacks=spare(second), retry=NO_WAIT)
    assert (reply.read(), len(first.requests), second.requests) == (WHOLE, 2, [])
    assert any(r.levelname == "WARNING" and "cannot be asked" in r.message for r in caplog.records)


@pytest.mark.parametrize("own_body", [False, True])
def test_fallback_is_asked_as_it_stood_when_the_call_was_made(script, own_body):
    first, second = script(refuses(503)), script(finishes(WHOLE))
    headers, models = {"Authorization": "ours"}, {"*": "big"}
    body = {"messages": list(MESSAGES)} if own_body else None
    reply = ask(first, fallbacks=spare(second, headers=headers, model=models, json=body))
    headers["Authorization"], models["*"] = "the next caller's", "small"
    if body:
        body["messages"][:] = [{"role": "user", "content": "The next question."}]
    assert reply.read() == WHOLE
    assert second.requests[0].headers["Authorization"] == "ours"
    assert (bodies(second)[0]["model"], bodies(second)[0]["messages"]) == ("big", MESSAGES)


@pytest.mark.parametrize(
    ("query", "ours", "theirs", "kept"),
    [
        ("?beta=true", {"x-api-key": "k"}, {"x-api-key": "k"}, True),
        ("", {"x-api-key": "k", "Cookie": "__cf_bm=1"}, {"x-api-key": "k"}, True),
        ("", {"x-api-key": "k", "X-Agent-Session-Id": "1"}, {"x-api-key": "k"}, True),
        ("", {"Cookie": "login=1"}, {"Cookie": "login=2"}, False),
        ("?code=1", {"x-api-key": "k"}, {"x-api-key": "k"}, False),
    ],
)
def test_only_credentials_tell_a_fallback_of_another_account(script, query, ours, theirs, kept):
    server = script(refuses(503), finishes(WHOLE))
    turn = {"role": "assistant", "content": "Hello.", "reasoning_opaque": "signed"}
    body = {"model": "m", "messages": [*MESSAGES, turn, *MESSAGES]}
    fallbacks = spare(server, headers=theirs, model="big")
    resumable.generate(
        server.url + CHAT + query, json=body, headers=ours, fallbacks=fallbacks
    ).read()
    assert (bodies(server)[1]["model"], turn in bodies(server)[1]["messages"]) == ("big", kept)


def test_cut_after_progress_tries_the_same_endpoint_and_then_the_next(script):
    first = script(says(START), refuses(503))
    second = script(finishes(TAIL + REST, model="big-2", usage={"total_tokens": 7}))
    reply = ask(first, fallbacks=spare(second, model="big"))
    assert ("".join(reply), reply.spliced, bodies(second)[0]["model"]) == (WHOLE, True, "big")
    assert reply.generations == [
        (first.url + CHAT, "m", "one", None, {"completion_tokens": 8, "total_tokens": 8}, True),
        (second.url + CHAT, "big-2", "two", "Continuation", {"total_tokens": 7}, False),
    ]


@pytest.mark.parametrize(
    "failure",
    [refuses(503), refuses(500), refuses(402), no_quota, hangs_up, stalls, stream([OVERLOADED])],
)
def test_try_that_adds_nothing_moves_on_at_once(script, failure):
    reply = ask(script(failure), fallbacks=spare(script(finishes(WHOLE))), timeout=0.2, retry=None)
    assert ("".join(reply), [r.delay for r in reply.recoveries]) == (WHOLE, [0])


@pytest.mark.parametrize("status", [400, 401, 404])
def test_any_other_4xx_raises(script, status):
    reply = ask(script(refuses(status)), fallbacks=spare(script()))
    assert until_error(reply, HTTPStatusError)[1].status_code == status


@pytest.mark.parametrize(
    "refusal",
    [
        *map(refuses, (400, 401, 403, 404)),
        stream([{"error": {"type": "invalid_request_error", "code": "model_not_found"}}]),
        lambda exchange: exchange.respond(200, "<html>Log in", {"Content-Type": "text/html"}),
    ],
)
def test_fallback_that_refuses_the_request_is_left_out(always, script, refusal):
    first = script(says(START), refuses(503), finishes(TAIL + REST))
    second = always(refusal)
    reply = ask(first, fallbacks=spare(second))
    assert "".join(reply) == WHOLE
    assert second.requests


def test_round_starts_again_under_the_retry_policy(always):
    servers, waits = [always(refuses(503)) for _ in range(4)], []
    fallbacks = [Endpoint(server.url + CHAT) for server in servers[1:]]
    reply = ask(servers[0], fallbacks=fallbacks, retry=tenacity.Retrying(sleep=waits.append))
    until_error(reply, resumable.RetriesExhaustedError)
    assert ([len(server.requests) for server in servers], len(waits)) == ([3] * 4, 2)


def test_endpoint_without_quota_is_left_out_and_one_servers_wait_is_not_anothers(script):
    def later(exchange):
        exchange.respond(429, "Later.", {"Retry-After": "3000"})

    first, third = script(no_quota), script(later)
    second = script(refuses(503), refuses(503), finishes(WHOLE))
    reply = ask(first, fallbacks=spare(second) + spare(third))
    assert ("".join(reply), max(r.delay for r in reply.recoveries) < 2) == (WHOLE, True)


@pytest.mark.parametrize("failure", [refuses(502), hangs_up, says(), says(START)])
def test_request_with_a_side_effect_never_runs_at_two(script, failure):
    second = script()
    until_error(ask(script(failure), HOSTED, fallbacks=spare(second)), NotResumableError)
    assert second.requests == []


def test_it_moves_on_if_it_cannot_have_run_but_never_back(script):
    reply = ask(script(refuses(503)), HOSTED, fallbacks=spare(script(says(START))))
    assert until_error(reply, NotResumableError)[0] == START


def test_model_that_will_not_go_on_gives_way_to_the_next_endpoint(always, script):
    first = always(says(START), finishes("No."))
    reply = ask(first, fallbacks=spare(script(finishes(TAIL + REST))))
    assert ("".join(reply), len(first.requests)) == (WHOLE, 3)


def test_endpoint_that_is_down_does_not_take_the_turns_of_one_that_answers(always, script):
    first = always(says(START), refuses(502))
    second = script(finishes("No."), finishes("No."), finishes(WHOLE))
    assert ("".join(ask(first, fallbacks=spare(second))), len(first.requests)) == (WHOLE, 2)


def test_wait_is_kept_when_the_other_endpoint_has_run_out_of_steps(script):
    def later(exchange):
        exchange.respond(429, "Later.", {"Retry-After": "50"})

    def has_waited(exchange):
        (finishes(WHOLE) if sum(waits) > 45 else refuses(403))(exchange)

    waits, first = [], script(says(START), later, has_waited)
    fallbacks, retry = spare(script(finishes("No."))), tenacity.Retrying(sleep=waits.append)
    reply = ask(first, fallbacks=fallbacks, retry=retry, strategy=resumable.Restart())
    assert "".join(reply) == WHOLE


def test_401_gets_a_second_try_only_if_that_endpoints_headers_can_change(script):
    second, tokens = script(refuses(401), finishes(WHOLE)), iter("abc")
    fallbacks = spare(second, headers=lambda: {"Authorization": next(tokens)})
    assert ask(script(refuses(503)), fallbacks=fallbacks).read() == WHOLE
    second = script(refuses(401), finishes(WHOLE))
    first = script(refuses(503), finishes(WHOLE))
    assert ask(first, headers=dict, fallbacks=spare(second)).read() == WHOLE
    assert len(second.requests) == 1


def with_session(**fields):
    session = requests.Session()
    for name, value in fields.items():
        getattr(session, name).update(value) if name != "auth" else setattr(session, name, value)
    return {"transport": resumable.RequestsTransport(session)}


def signs(request):
    request.headers["X-Signature"] = SECRET
    return request


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"headers": {"api-key": SECRET}},
        lambda: {"headers": lambda: {"Authorization": SECRET}},
        lambda: {"headers": {"Cookie": f"id={SECRET}"}},
        lambda: {"params": {"key": SECRET}},
        lambda: {"auth": signs},
        lambda: {"auth": ("user", SECRET)},
        lambda: {"stream_id": SECRET},
        lambda: with_session(headers={"X-Key": SECRET}, params={"key": SECRET}),
        lambda: with_session(cookies={"id": SECRET}, auth=signs),
        lambda: with_session(),
    ],
    ids=[
        *("header", "headers function", "cookie", "query", "auth", "basic", "stream id"),
        *("session", "session's cookie and auth", "cookie that was set"),
    ],
)
@pytest.mark.parametrize("own", ["headers", "function", "auth"])
def test_no_credential_of_one_endpoint_reaches_the_other(script, options, own):
    def sign(request):
        request.headers["X-Spare"] = "second-secret"
        return request

    fields = {"X-Spare": "second-secret"}
    own = {"headers": {"headers": fields}, "function": {"headers": fields.copy}}.get(own)
    first = script(says(START, {"Set-Cookie": f"set={SECRET}"}), refuses(503), finishes(WHOLE))
    second = script(says(TAIL + " and", {"Set-Cookie": "id=second-secret"}), refuses(503))
    reply = ask(first, fallbacks=spare(second, **own or {"auth": sign}), **options())
    assert "".join(reply) == WHOLE
    assert all(r.headers["X-Spare"] for r in second.requests + second.probes)
    assert not any(word in all_that_went_to(second) for word in (SECRET, "Basic"))
    assert "second-secret" not in all_that_went_to(first) + json.dumps(reply.checkpoint())


def test_strategys_request_to_another_origin_keeps_only_what_it_has_set(script):
    class Spare(resumable.Restart):
        def regenerate(self, draft):
            request = replace(draft.request, url=second.url + CHAT)
            return Regeneration("Spare", request.with_headers({"X-Own": "1"}), seams.exact)

    second, headers = script(finishes(WHOLE)), {"api-key": SECRET, "Cookie": SECRET}
    options = with_session(headers={"X-Key": SECRET}) | {"headers": headers, "auth": signs}
    assert "".join(ask(script(says(START)), strategy=Spare(), **options)) == WHOLE
    assert SECRET not in all_that_went_to(second)
    sent = second.requests[0].headers
    assert (sent["X-Own"], sent["Content-Type"]) == ("1", "application/json")


def test_signed_reasoning_stays_with_its_provider(script):
    thought = {"type": "thinking", "thinking": "Hmm", "signature": SECRET}
    said = {"role": "assistant", "content": [thought, {"type": "text", "text": "Hello."}]}
    history = [*MESSAGES, said | {"reasoning_details": [{"data": SECRET}]}, *MESSAGES]
    second = script(finishes(WHOLE))
    assert ask(script(refuses(503)), {"messages": history}, fallbacks=spare(second)).read() == WHOLE
    assert bodies(second)[0]["messages"][1] == said | {"content": said["content"][1:]}


@pytest.mark.parametrize(
    "stored",
    [
        {"previous_response_id": "resp_1"},
        {"conversation": "conv_1"},
        {"prompt": {"id": "pmpt_1"}},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"input": [{"id": "msg_1"}]},
    ],
)
def test_turns_that_one_provider_keeps_are_not_answered_by_another(script, stored):
    path, second = PATHS["openai_responses"], script()
    first = script(refuses(503), refuses(403))
    reply = ask(first, stored, path=path, fallbacks=[Endpoint(second.url + path)])
    assert (until_error(reply, HTTPStatusError)[1].status_code, second.requests) == (403, [])


@pytest.mark.parametrize("dialect", ["anthropic", "gemini", "ollama", "openai_responses"])
def test_another_dialect_needs_its_own_body_and_gives_only_text(always, dialect):
    first = always(says(START), refuses(503))
    with FakeModel() as model:
        url = model.url + PATHS[dialect]
        with pytest.raises(UsageError, match="json="):
            ask(first, fallbacks=[Endpoint(url)])
        fallbacks = [Endpoint(url, json=body_for(dialect), model="other")]
        with pytest.raises(UsageError, match="same dialect"):
            ask(first, fallbacks=fallbacks).events()
        reply = ask(first, fallbacks=fallbacks)
        assert ("".join(reply), model.generations[0].prompt.model) == (model.text, "other")


@pytest.mark.parametrize("with_fallbacks", [False, True])
def test_checkpoint_made_at_a_fallback_goes_on_with_or_without_it(script, with_fallbacks):
    rest = finishes("harbour at nine, and its lamps shiver." + LATER)
    first = script(says(START), refuses(503), refuses(401), rest)
    fallbacks = spare(script(says(TAIL + " and its", model="other"), refuses(401)))
    saved = until_error(ask(first, fallbacks=fallbacks), HTTPStatusError)[1].checkpoint
    reply = ask(first, resume_from=saved, fallbacks=fallbacks if with_fallbacks else None)
    assert (reply.read(), bodies(first)[2]["model"]) == (WHOLE, "m")


def test_clients_fallbacks_serve_its_replies_only(script):
    second, feed = script(finishes(WHOLE)), script(stream(["1", "[DONE]"]))
    with resumable.Client(fallbacks=spare(second), headers={"X-Key": SECRET}) as client:
        assert client.generate(script(refuses(503)).url + CHAT, json={}).read() == WHOLE
        assert [event.data for event in client.events(feed.url)] == ["1"]
    assert SECRET not in all_that_went_to(second)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Endpoint("spare.example/v1/chat/completions"), "no scheme"),
        (lambda: Endpoint("http://127.0.0.1/v1/"), "add the path"),
        (lambda: Endpoint("http://127.0.0.1:11434"), "add the path"),
        (lambda: Endpoint("http://127.0.0.1/v1beta/openai/"), "add the path"),
        (lambda: Endpoint("http://127.0.0.1/", auth="sk-1"), "headers="),
        (lambda: resumable.Client(fallbacks=["http://127.0.0.1/"]), "Endpoint"),
    ],
)
def test_mistake_is_named_at_once(make, named):
    with pytest.raises(UsageError, match=named):
        make()


class TestThroughAnSdk:
    @pytest.mark.parametrize("api", APIS)
    @pytest.mark.parametrize("place", [{"bytes": 0}, {"events": 9}])
    def test_sdks_key_hooks_and_cookies_stay_behind(self, api, place):
        def hook(request):
            request.headers["X-Hook"] = SECRET

        faults = [Cut(**place), Cut(bytes=0)]
        with FakeModel() as one, FakeModel() as two, FlakyProxy(one.url, faults) as proxy:
            fallbacks = [Endpoint(two.url + PATHS[api], headers={"Authorization": "Bearer two"})]
            own = {"event_hooks": {"request": [hook]}, "cookies": {"id": SECRET}}
            sdk = Api(api, proxy.url, {"api_key": SECRET}, fallbacks=fallbacks, **own)
            assert sdk.final().text == one.text
        sent = [dict(request.headers) for request in two.requests]
        assert sent and SECRET not in json.dumps(sent)

    def test_first_answer_goes_to_the_sdk_if_no_fallback_does_better(self, always):
        first, second = always(refuses(429, "Slow down.")), always(refuses(503))
        sdk = Api("openai_chat", first.url, fallbacks=spare(second))
        with pytest.raises(openai.RateLimitError, match="Slow down"):
            sdk.text()
        assert (len(first.requests), len(second.requests)) == (1, 1)

    @pytest.mark.parametrize("ran_at_first", [True, False])
    def test_sdks_retry_does_not_run_a_side_effect_at_a_second_endpoint(self, always, ran_at_first):
        def busy(exchange):
            exchange.respond(503, "Busy.", {"Retry-After-Ms": "1"})

        def failed(exchange):
            exchange.respond(502, "Lost.", {"Retry-After-Ms": "1"})

        first = always(failed, busy) if ran_at_first else always(busy, finishes(WHOLE))
        second = always(finishes(WHOLE) if ran_at_first else failed)
        client = http_client(fallbacks=spare(second))
        sdk = openai.OpenAI(base_url=f"{first.url}/v1", api_key="key", http_client=client)
        with sdk, pytest.raises(openai.InternalServerError):
            sdk.chat.completions.create(model="m", messages=MESSAGES, stream=True, **HOSTED)
        assert (len(first.requests), len(second.requests)) == ((3, 0) if ran_at_first else (1, 1))

    def test_sdks_retry_does_not_run_a_fallbacks_own_side_effect_twice(self, always):
        first, second = always(refuses(503)), always(refuses(502))
        client = http_client(fallbacks=spare(second, model="groq/compound"))
        sdk = openai.OpenAI(base_url=f"{first.url}/v1", api_key="key", http_client=client)
        with sdk, pytest.raises(openai.InternalServerError):
            sdk.chat.completions.create(model="m", messages=MESSAGES, stream=True)
        assert len(second.requests) == 1

    def test_other_4xx_goes_to_the_sdk_at_once(self, script):
        sdk = Api("openai_chat", script(refuses(401)).url, fallbacks=spare(script()))
        with pytest.raises(openai.AuthenticationError):
            sdk.text()

    @pytest.mark.parametrize("streams", [True, False])
    def test_next_turn_names_the_generation_that_finished(self, streams):
        with FakeModel() as model, FlakyProxy(model.url, [Cut(events=9)]) as proxy:
            sdk = Api("openai_responses", proxy.url)
            joined = list(sdk.create())[-1].response.id
            turn = sdk.resource.create(
                model="m", input="?", previous_response_id=joined, stream=streams
            )
            list(turn)
        cut, finished, last = model.generations
        assert (joined, last.prompt.body["previous_response_id"]) == (
            f"resp_{cut.id}",
            f"resp_{finished.id}",
        )


class TestThroughTheGateway:
    @pytest.fixture
    def post(self):
        from resumable.server.gateway import Gateway

        def post(first, fallbacks, key=SECRET):
            gateways.append(Gateway(first.url, fallbacks=fallbacks))
            with httpx2.Client(transport=httpx2.WSGITransport(gateways[-1])) as client:
                body = {"model": "m", "messages": MESSAGES, "stream": True}
                return client.post(f"http://127.0.0.1{CHAT}", json=body, headers={"api-key": key})

        gateways = []
        yield post
        for gateway in gateways:
            gateway.close()

    @staticmethod
    def text_of(response):
        lines = [line[6:] for line in response.text.splitlines() if line.startswith("data: ")]
        return assemble("openai_chat", map(resumable.Event, lines)).text

    @pytest.mark.parametrize("outage", [refuses(503), hangs_up])
    def test_stranger_cannot_spend_a_fallbacks_key(self, script, post, outage):
        response = post(script(outage), spare(script(), headers={"api-key": "ours"}))
        assert response.status_code in (502, 503)

    def test_caller_that_the_upstream_accepted_can(self, script, post):
        second = script(finishes(TAIL + REST))
        response = post(
            script(says(START), refuses(503)), spare(second, headers={"api-key": "ours"})
        )
        assert (self.text_of(response), SECRET in all_that_went_to(second)) == (WHOLE, False)

    def test_acceptance_holds_for_later_calls_with_that_key_only(self, script, post):
        first = script(finishes(WHOLE), refuses(503), refuses(503), refuses(401), refuses(503))
        fallbacks = spare(script(finishes(WHOLE)), headers={"api-key": "ours"})
        # The id of a signing key is no secret, so another signature is a stranger's.
        key, forged = (f"AWS4 Credential=ID/2027, Signature={name}" for name in ("right", "wrong"))
        keys = (key, key, forged, key, key)
        statuses = [post(first, fallbacks, key).status_code for key in keys]
        assert statuses == [200, 200, 503, 401, 503]

    @pytest.mark.parametrize("outage", [refuses(503), hangs_up])
    def test_fallback_without_a_key_serves_anyone(self, script, post, outage):
        assert self.text_of(post(script(outage), spare(script(finishes(WHOLE))))) == WHOLE


def test_text_of_one_model_is_not_restarted_at_another(script):
    second = script(finishes(TAIL + REST))
    first = script(says(START), refuses(503))
    reply = ask(first, {"temperature": 0}, fallbacks=spare(second, model="big"))
    assert ("".join(reply), ways(reply)) == (WHOLE, ["Restart", "Continuation prompt"])


def test_text_that_a_fallback_added_is_not_restarted_at_the_first_model(script):
    first = script(
        says(START), refuses(503), finishes("harbour at nine, and its lamps shiver." + LATER)
    )
    second = script(says(TAIL + " and its"), refuses(503))
    reply = ask(first, {"temperature": 0}, fallbacks=spare(second, model="big"))
    assert ("".join(reply), ways(reply)[-1]) == (WHOLE, "Continuation prompt")


def test_prompt_that_failed_is_tried_again_once_the_reply_has_grown(script):
    more = " and its lamps shiver on the water. A boy folds cranes.\nA gull follows.\nIt rains on"
    server = script(says(START), finishes("No."), says(START + more), refuses(401))
    until_error(ask(server), HTTPStatusError)
    orders = [body["messages"][-1]["content"].partition('"')[0] for body in bodies(server)[1:]]
    assert orders[0] == orders[2] != orders[1]
