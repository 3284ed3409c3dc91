"""The end of a reply is proven: no half answer passes as whole, and no whole one is refused."""

import pytest

from resumable import NotResumableError, ProviderError
from resumable._replies import reader
from tests.odd.formats import (
    DONE,
    FORMATS,
    TEXT_FORMATS,
    Anthropic,
    Chat,
    Completions,
    Gemini,
    Ollama,
    Responses,
    encode,
)
from tests.odd.rows import Row, check, table
from tests.odd.stage import OWN_VIEWS, VIEWS, Sent, cut

START, WHOLE = "The ans", "The answer is here."
CHAT = Chat.dialect
F, G = ("f", '{"a": 1}'), ("g", '{"b": 2}')
DOWN = {"status": "completed", "error": {"code": "server_error", "message": "Down."}}
PING = {"type": "ping"}
NO_COUNT = {"completion_tokens": 0, "prompt_tokens_details": {"cached_tokens": 0}}


def chat(content=None, reason=None, **chunk):
    delta = {} if content is None else {"content": content}
    return {"choices": [{"delta": delta, "finish_reason": reason}], **chunk}


def fragment(index, name, arguments, reason=None):
    call = {"index": index, "id": name, "function": {"name": name, "arguments": arguments}}
    return {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": reason}]}


def count(tokens):
    return {"completion_tokens": tokens}


def healed(name, form, first, calls=()):
    """The first response is a cut, and a restart brings the whole reply."""
    again = form("b").whole(WHOLE, calls)
    return Row(name, form.dialect, [first, again], WHOLE, list(calls), form.stop)


def whole(name, form, events, text, **right):
    return Row(name, form.dialect, [events], text, **right)


def half_a_call(form, reason):
    """A whole call, and then one that this finish reason interrupts."""
    one = form()
    events = one.start(START) + one.call(*F)
    if form.has_fragments:
        events += one.call("g", '{"b": ')
    return [*events, *one.finish(reason), *one.marker]


def gemini(text, reason="STOP"):
    return Gemini().chunk({"text": text}, finishReason=reason)


FALSE_ENDS = [
    healed("only an end marker", Chat, [chat(START), DONE]),
    healed(
        "a running count", Chat, [chat("The", usage=count(1)), chat(" ans", usage=count(2)), DONE]
    ),
    healed("a count of nothing", Chat, [chat(START), {"choices": [], "usage": NO_COUNT}, DONE]),
    healed(
        "a count of the prompt alone",
        Chat,
        [chat(START), {"choices": [], "usage": {"prompt_tokens": 3, "total_tokens": 3}}, DONE],
    ),
    healed(
        "a block reason that says none",
        Gemini,
        [Gemini().piece(START) | {"promptFeedback": {"blockReason": "BLOCK_REASON_UNSPECIFIED"}}],
    ),
    healed(
        "an error in a completed response",
        Responses,
        [*Responses().start(START), {"type": "response.completed", "response": DOWN}],
    ),
    healed("a reason on each chunk", Chat, cut([chat("The", "stop"), chat(" ans", "stop")])),
    healed("a reason on each chunk", Gemini, cut([gemini("The"), gemini(" ans")])),
    healed("text after a reason", Chat, [chat("The"), chat(None, "stop"), chat(" ans")]),
    healed(
        "a failure under a router's stop",
        Chat,
        [
            chat(START),
            Chat().chunk({}, finish_reason="stop", native_finish_reason="network_error"),
            DONE,
        ],
    ),
    healed("a reason that says none", Chat, [chat(START), chat(None, "null"), DONE]),
    healed("a reason that says none", Gemini, [gemini(START, "FINISH_REASON_UNSPECIFIED")]),
    Row(
        "half a call after a reason",
        CHAT,
        [
            cut([fragment(0, "f", "{}", "tool_calls"), fragment(1, "g", '{"b":')]),
            Chat().whole("", [F, G]),
        ],
        calls=[F, G],
    ),
    Row(
        "half a call after a reason, and an end marker",
        CHAT,
        [
            [fragment(0, "f", "{}", "tool_calls"), fragment(1, "g", '{"b":'), DONE],
            Chat().whole("", [F, G]),
        ],
        calls=[F, G],
    ),
    *(
        Row(
            "half a call with a reason on each chunk",
            CHAT,
            [
                [fragment(0, "f", "{}", "stop"), fragment(1, "g", '{"b":', "stop"), *marker],
                Chat().whole("", [F, G]),
            ],
            calls=[F, G],
        )
        for marker in ([], [DONE])
    ),
    *(
        healed("another failed reason", Chat, Chat().whole(START, reason=reason))
        for reason in (
            *("aborted", "abort", "error", "network-error", "insufficient_system_resource"),
            *("Error: the upstream closed.", {"type": "abort"}),
        )
    ),
    *(
        healed("another failed reason", Gemini, Gemini().whole(START, reason=reason))
        for reason in ("MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS")
    ),
    *(healed("a failed reason", f, f().whole(START, reason=f.failed)) for f in FORMATS),
    *(healed("an empty body with no type", f, Sent([], content_type=None)) for f in FORMATS),
    *(healed("a tidy end", f, f().start(START)) for f in FORMATS),
    *(healed("a bare marker", f, [*f().start(START), *f.marker]) for f in FORMATS if f.marker),
    *(healed("a proxy's marker", f, [*f().start(START), DONE]) for f in TEXT_FORMATS),
    *(healed("nothing but a proxy's marker", f, [DONE]) for f in TEXT_FORMATS),
    *(healed("a marker with no type", f, Sent([DONE], content_type=None)) for f in (Chat, Ollama)),
    *(
        healed(
            "half of the last event", f, Sent(f().whole(START)[: -1 if f.marker else None], drop=4)
        )
        for f in FORMATS
    ),
    *(
        Row(
            "a failure in a call",
            f.dialect,
            [half_a_call(f, f.failed), f("b").whole(START, [F, G])],
            START,
            [F, G],
        )
        for f in FORMATS
        if f.has_calls
    ),
    *(
        Row(
            "a natural finish in the middle of a call",
            f.dialect,
            [half_a_call(f, f.stop), f("b").whole(START, [F, G])],
            START,
            [F, G],
            views=OWN_VIEWS,
        )
        for f in FORMATS
        if f.has_fragments
    ),
]

WHOLE_REPLIES = [
    whole(
        "usage, and no reason", Chat, [chat(START), {"choices": [], "usage": count(2)}, DONE], START
    ),
    whole("usage on an empty delta", Chat, [chat(START), chat("", usage=count(2)), DONE], START),
    whole("a reason on each chunk", Chat, [chat("The", "stop"), chat(" ans", "stop"), DONE], START),
    whole("a reason on each chunk", Gemini, [gemini("The"), gemini(" ans")], START),
    whole(
        "text after a reason", Chat, [chat("The"), chat(None, "stop"), chat(" ans"), DONE], START
    ),
    whole("no blank line", Chat, Sent([chat("Hi", "stop")], drop=1), "Hi"),
    whole("no line end", Chat, Sent([chat("Hi", "stop")], drop=2), "Hi"),
    whole("a marker with no line end", Chat, Sent(Chat().whole("Hi"), drop=2), "Hi"),
    whole(
        "no blank line",
        Responses,
        Sent(
            [
                {"type": "response.output_text.delta", "delta": "Hi"},
                {"type": "response.completed", "response": {"output": []}},
            ],
            drop=1,
        ),
        "Hi",
    ),
    whole(
        "usage after a call with no arguments",
        Chat,
        [fragment(0, "f", ""), {"choices": [], "usage": count(2)}, DONE],
        "",
        calls=[("f", "{}")],
    ),
    *(
        whole(reason, Chat, [fragment(0, "f", " ", reason), DONE], "", calls=[("f", "{}")])
        for reason in ("toolCalls", "FINISH_REASON_STOP")
    ),
    *(
        whole(
            f"a proxy's stop after {reason}",
            Chat,
            [chat(START), fragment(0, "f", "", reason), chat("", "stop"), DONE],
            START,
            reason=reason,
        )
        for reason in ("length", "content_filter")
    ),
    whole(
        "the last event named done",
        Responses,
        [*Responses().start("Hi"), {"type": "response.done", "response": {"output": []}}],
        "Hi",
        reason="completed",
    ),
    whole("one choice of two", Chat, Chat().whole("Hi", [F]), "Hi", calls=[F], body={"n": 2}),
    whole(
        "a limit under a router's reason",
        Chat,
        [
            fragment(0, *F),
            fragment(1, "g", '{"b":'),
            Chat().chunk({}, finish_reason="tool_calls", native_finish_reason="max_tokens"),
        ],
        "",
        calls=[F],
        reason="max_tokens",
    ),
    whole(
        "half a call is another client's to judge",
        Chat,
        half_a_call(Chat, "tool_calls"),
        START,
        views=VIEWS[3:],
    ),
    whole("a role after the reason", Chat, [*Chat().whole("Hi")[:-1], *Chat().begin()], "Hi"),
    whole(
        "an unknown reason", Chat, Chat().whole("Hi", [F], "done"), "Hi", calls=[F], reason="done"
    ),
    *(whole("a plain reply", f, f().whole(WHOLE), WHOLE, reason=f.stop) for f in FORMATS),
    *(whole("an empty reply", f, f().whole(""), "", reason=f.stop) for f in FORMATS),
    *(
        whole(
            "its last line end missing",
            f,
            Sent(f().whole("Hi")[: -1 if f.marker else None], drop=1),
            "Hi",
        )
        for f in TEXT_FORMATS
    ),
    *(
        whole("a cut before the marker", f, cut(f().whole("Hi")[:-1]), "Hi")
        for f in FORMATS
        if f.marker
    ),
    *(
        whole(f"half a call and {kind}", f, half_a_call(f, reason), START, calls=[F], reason=reason)
        for f in FORMATS
        for kind, reason in [("a limit", f.limit), ("a filter", f.filtered), ("a new word", "new")]
        if f.has_calls
    ),
    *(
        whole("a final reason", f, f().whole("Hi", reason=reason), "Hi", reason=reason)
        for f, reasons in {
            Chat: "sensitive model_context_window_exceeded model_length eos",
            Anthropic: "pause_turn server_timeout compaction stop_sequence",
            Responses: "max_messages steered reasoning_deadline_exceeded",
            Gemini: "CONTINUATION RECITATION IMAGE_SAFETY OTHER",
        }.items()
        for reason in reasons.split()
    ),
    whole(
        "a blocked prompt", Gemini, [{"promptFeedback": {"blockReason": "SPII"}}], "", reason="SPII"
    ),
    Row("a server that gives no reason", CHAT, [[chat("Hi"), DONE]], "Hi", requests=2),
    Row(
        "a server that gives no reason",
        Completions.dialect,
        [[*Completions().say("Hi"), DONE]],
        "Hi",
        requests=2,
    ),
]

CONTEXT = b'error: {"code":400,"message":"context size","type":"invalid_request_error"}\n\n'
BUSY = b'error: {"code":503,"message":"busy","type":"unavailable_error"}\n\n'
NO_REASON = {"type": "response.failed", "response": {"status": "failed", "error": None}}

ERRORS = [
    Row("no end at all", CHAT, [[chat("Hi")]], "Hi", error=NotResumableError, requests=3),
    *(
        Row(
            f"always a natural finish after {half}",
            CHAT,
            [cut([fragment(0, "f", half), chat(None, "tool_calls")])],
            error=ProviderError,
            requests=2,
            views=views,
        )
        for half, views in [
            ('{"a": "one', OWN_VIEWS),
            *((half, ("read",)) for half in ("{", ' {"a": tr', '{"a": [1.', '{"a": "\\u00')),
            ('{"a": {"b": 1}', ("read",)),
        ]
    ),
    Row("a field named error", CHAT, [[chat(START), CONTEXT, DONE]], START, error=ProviderError),
    Row("only a field named error", CHAT, [[CONTEXT, DONE]], error=ProviderError),
    Row(
        "a field named error, and then a reason",
        CHAT,
        [[chat(START), CONTEXT, chat(None, "stop"), DONE]],
        START,
        error=ProviderError,
    ),
    healed("a transient field named error", Chat, [chat(START), BUSY, DONE]),
    Row(
        "a missing signature",
        Gemini.dialect,
        [Gemini().whole(START, reason="MISSING_THOUGHT_SIGNATURE")],
        START,
        error=ProviderError,
    ),
    *(
        healed(
            name, Responses, [*Responses().start(START), *before, {"type": "error", "error": error}]
        )
        for name, before, error in [
            ("Azure's type", [], {"type": "too_many_requests"}),
            ("Azure's code", [], {"code": "no_capacity"}),
            ("the reason after the failure", [NO_REASON], {"code": "no_capacity"}),
        ]
    ),
    Row(
        "a failure with no reason",
        Responses.dialect,
        [[*Responses().start(START), NO_REASON]],
        START,
        error=ProviderError,
    ),
]


@table(FALSE_ENDS + WHOLE_REPLIES + ERRORS)
def test_end(stage, row):
    check(stage, row)


def test_error_in_a_field_keeps_its_message(stage):
    stage.play(CHAT, [CONTEXT, DONE])
    assert "context size" in str(stage.view("read").error)


@pytest.mark.parametrize(
    ("form", "idle"),
    [
        (Anthropic, PING),
        (Chat, b": ping\n\n"),
        (Chat, {"choices": []}),
        (Gemini, {"usageMetadata": {}}),
    ],
)
def test_finished_reply_does_not_wait_on_pings(stage, monkeypatch, form, idle):
    def pings(exchange, dialect):
        exchange.start()
        exchange.send(encode(dialect, form().whole("Hi")[: -1 if form.marker else None]))
        while True:
            exchange.send(encode(dialect, [idle]))
            exchange.pause(0.005)

    assert reader.LINGER_SECONDS < 10
    monkeypatch.setattr(reader, "LINGER_SECONDS", 0.02)
    for view in VIEWS:
        stage.play(form.dialect, pings)
        seen = stage.view(view)
        assert (seen.text, seen.error, len(stage.requests)) == ("Hi", None, 1), view
