"""A chat server that plays a script, one entry a request, and short ways to call it."""

import json
import re

import tenacity

import resumable

CHAT = "/v1/chat/completions"
MESSAGES = [{"role": "user", "content": "Tell me about the ferry."}]
START = "The night ferry leaves the harbour at nine,"
TAIL = "leaves the harbour at nine,"
LATER = (
    " A boy folds paper cranes below deck, and gives one to each passenger. Gulls follow the boat"
    " across the bay. By sunrise the islands are near."
)
"""Enough after a seam that the end needs no fresh answer to vouch for it."""
REST = " and its lamps shiver." + LATER
WHOLE = START + REST
OTHER = "A ferry sails each evening, and it is never late."
TOOLS = [{"type": "function", "function": {"name": "book"}}]
HOSTED = {"tools": [{"type": "code_interpreter"}]}
LLAMA = {"Server": "llama.cpp"}
OPENING = {"role": "assistant", "content": ""}
DONE = "[DONE]"
OVERLOADED = {"error": {"type": "server_error", "message": "Overloaded."}}


def chunks(text="", *, finish=None, before=(), after=(), name="one", model="m", usage=None):
    """A generation's events: a delta a word, between other deltas. Without `finish` it is cut."""
    words = [{"content": word} for word in re.findall(r"\s*\S+|\s+", text)]
    choices = [
        {"delta": delta, "finish_reason": None} for delta in (OPENING, *before, *words, *after)
    ]
    choices += [{"delta": {}, "finish_reason": finish}] if finish else []
    events = [{"id": name, "created": 1, "model": model, "choices": [choice]} for choice in choices]
    events += [{"id": name, "choices": [], "usage": usage}] if usage else []
    return events + [DONE] * bool(finish)


def numbered(events, first=1):
    return list(enumerate(events, first))


def call(arguments):
    function = {"name": "book", "arguments": arguments}
    return {"tool_calls": [{"index": 0, "id": "call_1", "function": function}]}


def stream(events, headers=None, *, confirm=False, ending="cut"):
    """Send these events, each of which may be an `(id, event)` pair."""

    def answer(exchange):
        echo = {"Resumable-Stream-Id": stream_id(exchange.request)} if confirm else {}
        exchange.start(headers={**(headers or {}), **echo})
        exchange.send("".join(map(encode, events)))
        getattr(exchange, ending)()

    return answer


def encode(event, newline="\n"):
    id_, data = event if isinstance(event, tuple) else (None, event)
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return f"id: {id_}{newline}" * (id_ is not None) + f"data: {text}{newline * 2}"


def says(text="", headers=None, **options):
    """A generation that is cut after this text."""
    return stream(chunks(text, **options), headers)


def finishes(text="", finish="stop", **options):
    return stream(chunks(text, finish=finish, **{"name": "two", **options}), ending="end")


def goes_on(old, texts, fresh):
    """A model that is cut after `old`, and then writes the next text whenever it is told to go on.

    `fresh` answers the caller's own request.
    """
    texts = iter(texts)

    def answer(exchange):
        if len(exchange.request.json()["messages"]) > 1:
            return finishes(next(texts))(exchange)
        return (fresh if exchange.number else says(old))(exchange)

    return answer


def reworded(text):
    """A fresh answer as large as this text, which begins in another way."""
    return finishes(re.sub(r"(?<![`\w])(?=[^\W\d])", "Oh ", text, count=1), name="fresh")


def refuses(status, message="No."):
    return lambda exchange: exchange.respond(status, {"error": {"message": message}})


def hangs_up(exchange):
    exchange.cut()


def ask(server, body=None, *, path=CHAT, **options):
    body = {"model": "m", "messages": MESSAGES, **(body or {})}
    options = {"retry": tenacity.Retrying(sleep=lambda seconds: None), **options}
    return resumable.generate(server.url + path, json=body, **options)


def until_error(pieces, kind):
    """What arrived, and the error that followed it."""
    arrived = []
    try:
        for piece in pieces:
            arrived.append(piece)
    except kind as error:
        return "".join(arrived), error
    raise AssertionError(f"No {kind.__name__} after {arrived}")


def ways(reply):
    return [f"{r.strategy} {r.detail}".strip() for r in reply.recoveries]


def bodies(server):
    return [request.json() for request in server.requests]


def stream_id(request):
    return request.headers["Resumable-Stream-Id"]
