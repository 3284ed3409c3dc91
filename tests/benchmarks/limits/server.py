"""A server that misbehaves without end. The first part of the path says how."""

import json
import zlib
from functools import cache
from itertools import count

from resumable.testing import LoopbackServer

MB = 1024 * 1024
BOMB_MB = 2048
FILE = "application/octet-stream"
NESTED = "[" * 1_000_000 + "]" * 1_000_000
ABSURD = "9" * 5000


def make():
    return LoopbackServer(lambda e: WAYS[e.path.split("/")[1]](e), record=False)


def chat(**delta):
    return f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n"


def forever(send, piece):
    batch = piece * (65536 // len(piece) + 1)
    while True:
        send(batch)


def endless(piece, opening="", status=200, content_type="text/event-stream"):
    def answer(exchange):
        exchange.start(status, content_type=content_type)
        exchange.send(opening)
        forever(exchange.send, piece)

    return answer


def endless_framing(opening, piece):
    def answer(exchange):
        exchange.raw(opening)
        forever(exchange.raw, piece)

    return answer


def sends(body, status=200, headers=None, content_type="text/event-stream"):
    return lambda exchange: exchange.respond(status, body, headers, content_type)


def made_late(make_body):
    return lambda exchange: sends(make_body())(exchange)


@cache
def gzipped_megabyte(unit):
    packer = zlib.compressobj(9, wbits=31)
    return packer.compress(unit * (MB // len(unit))) + packer.flush()


def bomb(unit, status=200, content_type="text/event-stream"):
    def answer(exchange):
        body = gzipped_megabyte(unit) * BOMB_MB
        exchange.respond(status, body, {"Content-Encoding": "gzip"}, content_type)

    return answer


def redirect_loop(exchange):
    exchange.respond(307, headers={"Location": exchange.path})


def endless_ids(exchange):
    exchange.start()
    for batch in count():
        exchange.send("".join(f"id: {batch}-{n}\n\n" for n in range(4096)))


def endless_replay(exchange):
    events = "".join(f"id: {n}\n{chat(content=f'Word {n}. ' * 100)}" for n in range(1, 4))
    exchange.start()
    if "Last-Event-ID" in exchange.request.headers:
        forever(exchange.send, events)
    exchange.send(events)


def endless_tool_calls(exchange):
    exchange.start()
    for batch in count(step=512):
        calls = ({"index": n, "function": {"name": "f"}} for n in range(batch, batch + 512))
        exchange.send("".join(chat(tool_calls=[call]) for call in calls))


OK = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
WAYS = {
    "line": endless("x", "data: "),
    "ndjson-line": endless("x", content_type="application/x-ndjson"),
    "event": endless("data: " + "x" * 100 + "\n"),
    "id": endless("x", "id: "),
    "comment-line": endless("x", ": "),
    "header-line": endless_framing(OK + b"X: ", b"x"),
    "headers": endless_framing(OK, b"X: x\r\n"),
    "continues": endless_framing(b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
    "chunk-size": endless_framing(CHUNKED, b"1"),
    "trailers": endless_framing(CHUNKED + b"0\r\n", b"X: x\r\n"),
    "error-body": endless("x", status=400),
    "bomb": bomb(b"x"),
    "comment-bomb": bomb(b":" + b"x" * 1022 + b"\n"),
    "error-bomb": bomb(b"x", status=400),
    "file-bomb": bomb(b"\0", content_type=FILE),
    "comments": endless(": ping\n"),
    "blank-lines": endless("\n"),
    "pings": endless("event: ping\ndata: {}\n\n"),
    "ids": endless_ids,
    "replay": endless_replay,
    "nested": sends(f"data: {NESTED}\n\ndata: [DONE]\n\n"),
    "nested-line": sends(NESTED + "\n", content_type="application/x-ndjson"),
    "nested-error": sends(f"event: error\ndata: {NESTED}\n\ndata: [DONE]\n\n"),
    "nested-body": sends('{"error":' + NESTED, 400, content_type="application/json"),
    "wide": made_late(lambda: f'data: {{"a":[{"[]," * 20_000_000}0]}}\n\ndata: [DONE]\n\n'),
    "largest": made_late(lambda: f"data: {'x' * 63 * MB}\n\ndata: [DONE]\n\n"),
    "redirects": redirect_loop,
    "retry": sends(f"retry: {ABSURD}\nid: 1\n{chat(content='Hi')}"),
    "retry-after": sends("", 503, {"Retry-After": ABSURD}),
    "retry-after-date": sends("", 429, {"Retry-After": "Fri, 31 Dec 9999 23:59:59 GMT"}),
    "reasoning": endless(chat(reasoning_content="Hmm, let me think again. ")),
    "long-reasoning": endless(chat(reasoning_content="Hmm. " * 2000)),
    "contentless": endless(chat(), chat(content="Hi")),
    "arguments": endless(chat(tool_calls=[{"index": 0, "function": {"arguments": "[1,"}}])),
    "calls": endless_tool_calls,
    "answer": endless(chat(content="And so on. " * 1000)),
}
