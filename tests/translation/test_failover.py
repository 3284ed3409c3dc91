"""A Messages or a Responses call that finishes at a chat endpoint."""

import json
import logging
import re

import pytest
import requests

import resumable
from resumable import Endpoint, UsageError
from resumable.integrations.requests import Adapter
from resumable.integrations.sdk import async_http_client, http_client
from resumable.server.gateway import Gateway
from resumable.testing import Cut, FakeModel, FlakyProxy
from tests.dialects.assemblers import assemble
from tests.dialects.support import NO_WAIT, PATHS, TEXT, body_for
from tests.integrations.support import Api
from tests.replies.support import (
    CHAT,
    DONE,
    bodies,
    call,
    chunks,
    finishes,
    refuses,
    says,
    stream,
)

both = pytest.mark.parametrize("dialect", ["anthropic", "openai_responses"])
USAGE = {
    "prompt_tokens": 30,
    "completion_tokens": 7,
    "prompt_tokens_details": {"cached_tokens": 10},
}


def chat(server, **options):
    return Endpoint(server.url + CHAT, **{"model": "other", **options})


def generate(server, dialect, fallbacks, **fields):
    body = body_for(dialect, **fields)
    url = server.url + PATHS[dialect]
    return resumable.generate(url, json=body, fallbacks=fallbacks, retry=NO_WAIT)


@pytest.fixture
def down(always):
    return always(refuses(503))


@both
@pytest.mark.parametrize("view", ["pieces", "events"])
def test_chat_endpoint_finishes_an_answer_in_mid_sentence(dialect, view):
    faults = [Cut(events=8), *[Cut(bytes=0)] * 2]  # The first passes for a stale connection.
    with FakeModel(TEXT) as one, FakeModel(TEXT) as two, FlakyProxy(one.url, faults) as proxy:
        reply = generate(proxy, dialect, [chat(two)])
        text = "".join(reply) if view == "pieces" else assemble(dialect, list(reply.events())).text
    assert (text, reply.spliced, reply.generations[-1].model) == (TEXT, True, "other")


@pytest.mark.parametrize(
    "dialect, reason, counts",
    [
        ("anthropic", "tool_use", {"input_tokens": 20, "cache_read_input_tokens": 10}),
        ("openai_responses", "completed", {"input_tokens": 30, "total_tokens": 37}),
    ],
)
def test_reply_has_the_callers_own_words(script, down, dialect, reason, counts):
    second = script(finishes("Hi", "stop", after=[call('{"a": 1}')], usage=USAGE))
    reply = generate(down, dialect, [chat(second)])
    assert (reply.read(), reply.finish_reason, reply.dialect.name) == ("Hi", reason, dialect)
    assert reply.usage.items() >= (counts | {"output_tokens": 7}).items()
    assert [made[1:] for made in reply.tool_calls] == [("book", '{"a": 1}')]


@both
def test_first_vendor_finishes_what_the_chat_endpoint_began(script, dialect):
    second = script(says(TEXT[:24]), refuses(401))
    with FakeModel(TEXT) as model, FlakyProxy(model.url, [Cut(bytes=0)]) as proxy:
        strategy = resumable.Auto(prefill=False)
        api = Api(dialect, proxy.url, fallbacks=[chat(second)], strategy=strategy)
        assert api.final().text == TEXT


@both
def test_stream_is_closed_though_the_chat_was_cut_after_its_finish_reason(script, down, dialect):
    second = script(stream(chunks("All of it.", finish="stop")[:-1]))
    assert Api(dialect, down.url, fallbacks=[chat(second)]).final().text == "All of it."


@both
@pytest.mark.parametrize(
    "events",
    [
        [{"other": "format"}, DONE],
        [*chunks("Some")[:2], "{damaged", *chunks(" text", finish="stop")[1:]],
        chunks("", after=[call('{"a": "ha')], finish="tool_calls"),
    ],
    ids=["unknown", "damaged", "half a call"],
)
def test_what_cannot_be_translated_is_an_error_and_no_short_reply(always, down, dialect, events):
    api = Api(dialect, down.url, fallbacks=[chat(always(stream(events, ending="end")))])
    with pytest.raises((api.sdk.APIError, resumable.StreamError)):
        api.final()


def test_refusal_is_a_refusal_in_both_formats(always, down):
    spare = [chat(always(finishes(after=[{"refusal": "I will "}, {"refusal": "not."}])))]
    with Api("anthropic", down.url, fallbacks=spare).resource.stream(
        **body_for("anthropic")
    ) as one:
        message = one.get_final_message()
    assert (message.content[0].text, message.stop_reason) == ("I will not.", "refusal")
    *_, last = Api("openai_responses", down.url, fallbacks=spare).create()
    assert last.response.output[0].content[0].refusal == "I will not."


def test_claude_is_handed_nothing_that_it_would_reject_on_the_next_turn(always, down):
    """That is unsigned thinking, a text of whitespace, and a call's id that is odd or used."""
    odd = {"index": 0, "id": "functions.book:0", "function": {"name": "book", "arguments": ""}}
    before, after = [{"reasoning_content": "Hm."}], [{"tool_calls": [odd]}]
    second = always(finishes("\n\n", "tool_calls", before=before, after=after))
    api, ids = Api("anthropic", down.url, fallbacks=[chat(second)], live_reasoning=True), set()
    for _ in range(2):
        with api.resource.stream(**body_for("anthropic", "tools")) as one:
            [block] = one.get_final_message().content
        assert re.fullmatch(r"toolu_\w{24}", block.id) and block.input == {}
        ids.add(block.id)
    assert len(ids) == 2


def test_adapter_gives_the_callers_events_and_no_key_goes_along(script, down):
    second = script(finishes("Hi there."))
    with requests.Session() as session:
        session.mount("http://", Adapter(fallbacks=[chat(second)]))
        body, key = body_for("anthropic", stream=True), {"x-api-key": "k", "anthropic-beta": "b"}
        text = session.post(down.url + PATHS["anthropic"], json=body, headers=key).text
    assert re.findall("event: (.*)", text)[::6] == ["message_start", "message_stop"]
    assert not [name for name in second.requests[0].headers if re.search("key|anthropic", name)]


def test_endpoints_of_the_calls_own_format_come_first(script, down):
    other = script()
    with FakeModel(TEXT) as same:
        spares = [chat(other), Endpoint(same.url + PATHS["anthropic"])]
        assert (generate(down, "anthropic", spares).read(), other.requests) == (TEXT, [])


@pytest.mark.parametrize(
    "model, fields, why",
    [
        ("other", {"tools": [{"type": "web_search_20250305"}]}, "web_search_20250305"),
        ("other", {"messages": [{"role": "user", "content": [1]}]}, "not a valid"),
        (None, {}, "model="),
    ],
)
def test_fallback_that_cannot_take_the_call_is_left_out_with_one_warning(
    script, down, caplog, model, fields, why
):
    second = script()
    api = Api("anthropic", down.url, fallbacks=[chat(second, model=model)])
    with pytest.raises(api.sdk.InternalServerError):
        api.resource.create(**body_for("anthropic", **fields), stream=True)
    warnings = [r.getMessage() for r in caplog.records if r.levelno == logging.WARNING]
    assert (sum(why in warning for warning in warnings), second.requests) == (1, [])


@pytest.mark.parametrize("dialect", ["anthropic", "openai_chat"])
def test_model_is_chosen_by_the_first_pattern_that_fits(always, down, dialect):
    never, second = always(refuses(400)), always(finishes("Hi"))
    names = {"claude-haiku*": "small", "*": "large"}
    spares = [chat(never, model={"gpt-*": "x"}), chat(second, model=names)]
    for model in ("claude-haiku-4-5", "claude-opus-5"):
        generate(down, dialect, spares, model=model).read()
    assert ([body["model"] for body in bodies(second)], never.requests) == (["small", "large"], [])


def test_edit_runs_last_and_on_a_copy_for_each_request(script, down):
    def edit(body):
        body["messages"].insert(0, {"role": "system", "content": "Edited."})
        return body | {"top_k": body["max_completion_tokens"]}

    second = script(says("The night ferry leaves"), finishes("The night ferry leaves at nine."))
    reply = generate(down, "anthropic", [chat(second, edit=edit)], temperature=0)
    assert "".join(reply) == "The night ferry leaves at nine."
    for body in bodies(second):
        assert (json.dumps(body).count("Edited."), body["top_k"]) == (1, 500)


def test_edit_that_returns_no_body_is_named(script, down):
    with pytest.raises(UsageError, match="edit="):
        generate(down, "anthropic", [chat(script(), edit=lambda body: body.clear())]).read()


@pytest.mark.parametrize("option", [{"model": {}}, {"model": {"*": 1}}, {"edit": {"top_k": 1}}])
def test_wrong_option_is_refused_at_once(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        Endpoint(f"http://127.0.0.1:9{CHAT}", **option)


@pytest.mark.parametrize(
    "make",
    [
        resumable.Client,
        http_client,
        async_http_client,
        Adapter,
        lambda **options: Gateway("http://127.0.0.1:9", **options),
    ],
)
def test_whatever_serves_many_calls_refuses_a_fixed_question(make):
    with pytest.raises(UsageError, match="edit="):
        make(fallbacks=[Endpoint(f"http://127.0.0.1:9{CHAT}", json={"max_tokens": 50})])
