import json

import pytest

import resumable
from resumable.errors import UsageError
from resumable.server import Source
from resumable.server.use_chat import UseChat, openai_messages
from resumable.testing import Cut, FakeModel, FlakyProxy, no_wait
from tests.server.support import Reader, Tap, eventually, never

TEXT = "It is mild in Oslo today."
ASKED = [{"role": "user", "content": "Hi"}]
REQUESTS = {
    "/v1/chat/completions": {"model": "m", "messages": ASKED, "stream": True},
    "/v1/responses": {"model": "m", "input": "Hi", "stream": True},
    "/v1/messages": {"model": "m", "messages": ASKED, "max_tokens": 999, "stream": True},
    "/api/chat": {"model": "m", "messages": ASKED},
    "/v1beta/models/m:streamGenerateContent?alt=sse": {
        "contents": [{"role": "user", "parts": [{"text": "Hi"}]}]
    },
}
ANSWERED = {
    "type": "tool-weather",
    "toolCallId": "c1",
    "state": "output-available",
    "input": {"city": "Oslo"},
    "output": {"degrees": 9},
}


def said(text, role="user"):
    return {"id": text, "role": role, "parts": [{"type": "text", "text": text}]}


def send(chats, produce, *messages, chat="main", trigger="submit-message", **options):
    body = {"id": chat, "messages": messages or [said("Hi")], "trigger": trigger}
    return Reader(chats, produce, body=json.dumps(body).encode(), **options)


def resume(chats, chat="main", **options):
    return Reader(chats, None, method="GET", body=b"", stream_id=chat, **options)


def chunks(events):
    return [{"type": "[DONE]"} if e.data == "[DONE]" else e.json() for e in events]


def outline(chunks):
    kinds = [chunk["type"] for chunk in chunks]
    return " ".join(kind for n, kind in enumerate(kinds) if kinds[n - 1 : n] != [kind])


def joined(chunks, kind="text"):
    return "".join(chunk["delta"] for chunk in chunks if chunk["type"] == f"{kind}-delta")


def ask(url, path="/v1/chat/completions", **options):
    return resumable.generate(url + path, json=REQUESTS[path], retry=no_wait(), **options)


@pytest.fixture
def chats(relay):
    return UseChat(relay)


def test_strings_are_one_text_part(chats):
    reader = send(chats, lambda: ["a\r\n", "", "[DONE]"])
    got = chunks(reader.rest())
    assert reader.headers["x-vercel-ai-ui-message-stream"] == "v1"
    assert outline(got) == (
        "start start-step text-start text-delta text-end finish-step finish [DONE]"
    )
    assert (joined(got), got[-2]["finishReason"]) == ("a\r\n[DONE]", "stop")


@pytest.mark.parametrize("path", REQUESTS)
def test_a_reply_in_any_dialect_gives_reasoning_then_text_then_calls(chats, path):
    calls = [("weather", {"city": "Oslo"})]
    with FakeModel(TEXT, reasoning="Let me think.", tool_calls=calls) as model:
        got = chunks(send(chats, lambda: ask(model.url, path)).rest())
    assert outline(got) == (
        "start start-step reasoning-start reasoning-delta reasoning-end "
        "text-start text-delta text-end tool-input-available finish-step finish [DONE]"
    )
    assert (joined(got, "reasoning"), joined(got)) == ("Let me think.", TEXT)
    assert (got[-4]["toolName"], got[-4]["input"]) == calls[0]
    assert got[-4]["toolCallId"]
    assert got[-2]["finishReason"] == "tool-calls"


def test_live_reasoning_arrives_before_any_text_and_a_stop_wakes_the_reply(chats):
    with FakeModel(TEXT, reasoning="hm " * 2000, delay=0.005) as model:
        reply = ask(model.url, live_reasoning=True)
        reader = send(chats, lambda: iter([reply]))
        assert chunks(reader.take(4))[-1]["type"] == "reasoning-delta"
        assert chats.cancel("main", owner="ann")
        assert chunks(reader.rest())[-1] == {"type": "abort"}
        eventually(lambda: reply._loop.closed)
    assert reply.text == ""


def test_a_cut_between_the_model_and_the_view_is_not_seen(chats):
    with (
        FakeModel(TEXT, reasoning="Let me think.", diverge=False) as model,
        FlakyProxy(model.url, [Cut(events=2), Cut(events=7)]) as proxy,
    ):
        got = chunks(send(chats, lambda: ask(proxy.url)).rest())
    assert len(proxy.faults) == 2
    assert (joined(got, "reasoning"), joined(got)) == ("Let me think.", TEXT)


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        *[("length", "length"), ("MAX_TOKENS", "length"), ("content_filter", "content-filter")],
        *[("COMPLETE", "stop"), ("ERROR_TOXIC", "content-filter"), ("novel", "other")],
    ],
)
def test_finish_reasons_are_those_that_the_hook_takes(chats, word, reason):
    with FakeModel(TEXT, finish_reason=word) as model:
        assert chunks(send(chats, lambda: ask(model.url)).rest())[-2]["finishReason"] == reason


def test_a_refusal_is_shown_as_text(chats, serve):
    def refuse(exchange):
        exchange.start()
        for choice in ({"delta": {"refusal": "No."}}, {"delta": {}, "finish_reason": "stop"}):
            exchange.send(f"data: {json.dumps({'choices': [choice]})}\n\n")
        exchange.send("data: [DONE]\n\n")

    url = serve(refuse).url
    assert joined(chunks(send(chats, lambda: ask(url)).rest())) == "No."


def test_a_generator_runs_tools_between_replies_and_names_its_message(chats):
    def produce():
        yield {"type": "start", "messageId": "row-7"}
        yield (reply := ask(caller.url))
        yield {"type": "tool-output-available", "toolCallId": reply.tool_calls[0].id, "output": 9}
        yield {"type": "finish", "messageMetadata": {"cost": 2}}
        yield ask(model.url)

    with FakeModel("", tool_calls=[("weather", {})]) as caller, FakeModel(TEXT) as model:
        got = chunks(send(chats, produce).rest())
    assert outline(got) == (
        "start start-step tool-input-available tool-output-available finish-step "
        "start-step text-start text-delta text-end finish-step finish [DONE]"
    )
    assert got[0]["messageId"] == "row-7"
    assert got[-2] == {"type": "finish", "finishReason": "stop", "messageMetadata": {"cost": 2}}


def test_any_worker_replays_the_reply_while_it_runs_and_after(worker):
    tap, one, other = Tap("a"), UseChat(worker()), UseChat(worker())
    assert resume(other, "my chat/é").status == 204
    first = send(one, lambda: tap, chat="my chat/é")
    begun = chunks(first.take(4))
    second = resume(other, "my chat/é")
    assert chunks(second.take(4)) == begun
    tap.put("b", None)
    rest = chunks(first.rest())
    assert chunks(second.rest()) == rest
    assert chunks(resume(other, "my chat/é").rest()) == begun + rest


def test_another_owner_neither_reads_stops_nor_replaces_a_reply(chats):
    tap = Tap("secret")
    reader = send(chats, lambda: tap)
    assert resume(chats, owner="bob").status == 204
    assert not chats.cancel("main", owner="bob")
    assert joined(chunks(send(chats, lambda: ["own"], owner="bob").rest())) == "own"
    tap.put(None)
    assert chunks(reader.rest())[-1] == {"type": "[DONE]"}
    with pytest.raises(UsageError, match="needs an owner"):
        resume(chats, owner=None)


def test_a_new_message_stops_and_replaces_the_reply(worker):
    tap, one, other = Tap("old"), UseChat(worker(lease=0.2)), UseChat(worker())
    old = send(one, lambda: tap)
    old.take(4)
    send(other, lambda: ["new"], said("Again")).rest()
    assert outline(chunks(old.rest())) == "error"
    assert joined(chunks(resume(one).rest())) == "new"
    eventually(lambda: tap.closed)


def test_a_message_that_is_sent_again_gets_the_same_reply_while_it_runs_and_after(worker):
    tap, one, other = Tap("a"), UseChat(worker()), UseChat(worker())
    first, second = send(one, lambda: tap), send(other, never)
    tap.put(None)
    whole = chunks(first.rest())
    assert chunks(second.rest()) == whole
    assert chunks(send(other, never).rest()) == whole


@pytest.mark.parametrize("trigger", ["regenerate-message", None])
def test_regenerating_runs_each_time(chats, trigger):
    for text in "ab":
        assert joined(chunks(send(chats, lambda t=text: [t], trigger=trigger).rest())) == text


def test_a_stopped_reply_ends_in_abort_for_every_reader_and_can_be_sent_again(chats):
    reader = send(chats, lambda: Tap("a"))
    begun = reader.take(4)
    chats.cancel("main", owner="ann")
    for events in (begun + reader.rest(), resume(chats).rest()):
        assert outline(chunks(events)) == "start start-step text-start text-delta abort"
    assert joined(chunks(send(chats, lambda: ["b"]).rest())) == "b"


def test_a_stopped_reply_does_not_end_in_a_tools_result(chats):
    message = {"id": "m1", "role": "assistant", "parts": [{"type": "step-start"}, ANSWERED]}
    reader = send(chats, lambda: Tap({"type": "data-wait", "data": 1}), said("Hi"), message)
    reader.take(3)
    chats.cancel("main", owner="ann")
    for each in (reader, resume(chats)):
        assert outline(chunks(each.rest())).endswith("start-step text-start text-end abort")


def fails():
    yield "a"
    yield {"type": "finish"}
    raise RuntimeError("password")


@pytest.mark.parametrize("produce", [fails, lambda: ["a", {"percent": 5}], lambda: ["a", 5]])
def test_a_failed_reply_ends_in_an_error_for_every_reader(chats, produce):
    for reader in (send(chats, produce), resume(chats)):
        assert outline(chunks(reader.rest())) == "start start-step text-start text-delta error"
        assert b"password" not in reader.raw


@pytest.mark.parametrize("produce", [fails, lambda: [{"type": "error", "errorText": "Busy."}]])
def test_a_message_whose_reply_failed_runs_when_it_is_sent_again(chats, produce):
    assert chunks(send(chats, produce).rest())[-1]["type"] == "error"
    assert joined(chunks(send(chats, lambda: ["b"]).rest())) == "b"


def test_a_reply_that_was_closed_early_is_no_success(chats):
    with FakeModel("word " * 2000, delay=0.005) as model:
        reply = ask(model.url)
        reader = send(chats, lambda: reply)
        reader.take(4)
        reply.close()
        assert outline(chunks(reader.rest())).removeprefix("text-delta ") == "error"


def test_a_response_that_must_end_early_says_so(open_relay):
    chats = UseChat(open_relay(max_response_time=0.05))
    for reader in (send(chats, lambda: Tap("a")), resume(chats)):
        assert chunks(reader.rest())[-1]["errorText"].endswith("(interrupted)")


def test_a_sources_headers_and_cancel_are_kept(chats):
    tap = Tap("a")
    reader = send(chats, lambda: Source(tap, {"X-Model": "m"}, cancel=tap.close))
    assert reader.headers["X-Model"] == "m"
    assert chats.cancel("main", owner="ann")
    eventually(lambda: tap.closed)


def test_a_message_that_goes_on_keeps_its_id_and_is_replayed_with_its_earlier_parts(chats):
    message = {"id": "m1", "role": "assistant", "parts": [{"type": "step-start"}, ANSWERED]}
    got = chunks(send(chats, lambda: ["Mild."], said("Hi"), message).rest())
    rest = "start-step text-start text-delta text-end finish-step finish [DONE]"
    assert (got[0]["messageId"], outline(got)) == ("m1", f"start {rest}")
    assert outline(chunks(resume(chats).rest())) == (
        f"start start-step tool-input-start tool-input-delta tool-output-available {rest}"
    )


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff", b"[]", b"{}", b'{"id": {}}', b'{"id": "c", "messages": 5}', b"[" * 100_000],
    ids=lambda body: repr(body[:30]),
)
def test_a_malformed_body_is_a_400(chats, body):
    assert Reader(chats, never, body=body).status == 400


def test_a_message_without_parts_is_a_400_that_names_the_cause(chats):
    reader = send(chats, lambda: openai_messages(ASKED), *ASKED)
    assert (reader.status, b"'parts' is missing" in reader.body) == (400, True)


@pytest.mark.parametrize("state", ["output-denied", "approval-responded"])
def test_a_denied_call_is_told_to_the_model_and_stays_denied_on_the_page(chats, state):
    approval = {"id": "a1", "approved": False, "reason": "Too nosy."}
    part = {**ANSWERED, "state": state, "approval": approval}
    message = {"id": "m1", "role": "assistant", "parts": [part]}
    call, result = openai_messages([message])
    assert call["tool_calls"][0]["id"] == result["tool_call_id"] == "c1"
    assert result["content"] == "The user denied this tool call. Too nosy."
    live = outline(chunks(send(chats, lambda: ["Fine."], said("Hi"), message).rest()))
    assert live.startswith("start tool-output-denied start-step text-start")
    assert outline(chunks(resume(chats).rest())).startswith(
        "start tool-input-start tool-input-delta tool-approval-request tool-output-denied"
    )


def test_a_call_that_is_approved_and_has_not_run_is_left_out():
    part = {**ANSWERED, "state": "approval-responded", "approval": {"id": "a1", "approved": True}}
    assert openai_messages([{"role": "assistant", "parts": [part]}]) == []


def test_messages_are_converted_with_their_files_calls_and_results():
    picture = {"type": "file", "mediaType": "image/png", "url": "data:image/png;base64,AA=="}
    step, text = {"type": "step-start"}, {"type": "text", "text": "Mild."}
    unanswered = {**ANSWERED, "toolCallId": "c2", "state": "input-available"}
    parts = [step, {"type": "reasoning", "text": "Hm."}, ANSWERED, unanswered, step, text]
    function = {"name": "weather", "arguments": '{"city": "Oslo"}'}
    messages = [
        said("Hi"),
        {"role": "assistant", "parts": parts},
        {"role": "assistant", "parts": []},
        {"role": "user", "parts": [picture, text]},
    ]
    assert openai_messages(messages) == [
        {"role": "user", "content": "Hi"},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": "c1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "c1", "content": '{"degrees": 9}'},
        {"role": "assistant", "content": "Mild."},
        {
            "role": "user",
            "content": [{"type": "image_url", "image_url": {"url": picture["url"]}}, text],
        },
    ]
