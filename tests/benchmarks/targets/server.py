"""The server, in a process of its own. Backlogs are rendered beforehand, so no client waits."""

import json
import multiprocessing
import time
from contextlib import contextmanager
from functools import cache
from urllib.parse import unquote

import urllib3

from resumable.testing import FakeModel, LoopbackServer
from resumable.testing._exchange import LAST_CHUNK, chunk
from tests.benchmarks.targets import tls
from tests.dialects.support import ALL_PATHS, body_for

END = b"event: end\ndata: bye\n\n"
WORDS = (" The", " night", " ferry", " leaves", " the", " harbour", " at", " nine", ".")


def data(n):
    """With its `id:` line, the event is about 250 bytes."""
    return json.dumps({"n": n, "user": f"user-{n % 997}", "text": "lorem ipsum " * 16})


def token(n):
    return WORDS[n % len(WORDS)]


def words(count):
    return " word" * count


def big(size):
    return "0123456789" * (size // 10)


def _event(n, text):
    return f"id: {n}\ndata: {text}\n\n".encode()


def _in_64_kib(body):
    return [body[start : start + 65536] for start in range(0, len(body), 65536)]


def _chat(delta, finish=None):
    head = {"id": "chatcmpl-" + "x" * 29, "object": "chat.completion.chunk", "created": 1700000000}
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
    body = head | {"model": "model-1", "system_fingerprint": "fp_0123456789", "choices": [choice]}
    return f"data: {json.dumps(body, separators=(',', ':'))}\n\n".encode()


def chat_events(count):
    tokens = (_chat({"content": token(n)}) for n in range(count))
    return [_chat({"role": "assistant"}), *tokens, _chat({}, "stop"), b"data: [DONE]\n\n"]


@cache
def _recorded(kind, count, path):
    """The fake model's reply in the format of this path, with its content type."""
    script = {
        "text": {"text": words(count)},
        "reasoning": {"text": "Yes.", "reasoning": words(count)},
        "call": {"text": "", "tool_calls": [("write", {"text": words(count)})]},
    }[kind]
    dialect = next(name for name, known in ALL_PATHS.items() if unquote(known) == unquote(path))
    body = body_for(dialect) | ({} if dialect.startswith("bedrock") else {"stream": True})
    body |= {"max_tokens": 10**6} if "max_tokens" in body else {}
    with FakeModel(**script) as model:
        response = urllib3.request(
            "POST", model.url + path + "?alt=sse", json=body, preload_content=False
        )
        chunks = b"".join(map(chunk, response.read_chunked()))
    return response.headers["Content-Type"], chunks + LAST_CHUNK


def _varied(n):
    """Several types, the id last, CRLF, and a comment now and then."""
    ping = ": ping\r\n\r\n" * (n % 100 == 0)
    return f"{ping}event: kind-{n % 3}\r\ndata: {data(n)}\r\nid: {n}\r\n\r\n".encode()


@cache
def _backlog(kind, count):
    if kind == "reply":
        parts = chat_events(count)
    elif kind == "lines":
        parts = _in_64_kib("".join(f"{data(n)}\n" for n in range(count)).encode())
    elif kind == "varied":
        parts = _in_64_kib(b"".join(map(_varied, range(count))) + END)
    elif kind == "big":
        parts = _in_64_kib(_event(0, big(count)) + END)
    else:
        parts = [*(_event(n, data(n)) for n in range(count)), END]
        parts = _in_64_kib(b"".join(parts)) if kind == "packed" else parts
    return b"".join(map(chunk, parts)) + LAST_CHUNK


def _live(exchange, count):
    started = time.monotonic() + 0.01
    for n in range(count):
        text = data(n)
        exchange.pause(started + n / 1000 - time.monotonic())
        exchange.send(_event(n, f"{time.monotonic():.6f} {text}"))
    exchange.send(END)


def _paced(events, exchange):
    started = time.monotonic()
    for n, event in enumerate(events):
        exchange.pause(started + n / 500 - time.monotonic())
        exchange.send(event)


def _live_reply(exchange, count):
    _paced(chat_events(count), exchange)


def _live_feed(exchange, count):
    _paced([*(_event(n, data(n)) for n in range(count)), END], exchange)


def _cuts(exchange, count):
    """One event a connection, stamped just before the cut."""
    n = int(exchange.request.headers.get("Last-Event-ID", -1)) + 1
    if n == count:
        exchange.send(END)
    else:
        exchange.send(_event(n, f"{time.monotonic():.6f} {data(n)}"))
        exchange.cut()


def _answer(exchange):
    kind, count = exchange.path.split("/")[1:3]
    paced_kinds = {"live": _live, "live-reply": _live_reply, "live-feed": _live_feed, "cuts": _cuts}
    if kind == "down":
        exchange.respond(503, {"error": {"message": "Down."}})
    elif kind == "plain":
        message = {"role": "assistant", "content": "".join(map(token, range(int(count))))}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        exchange.respond(200, {"id": "chatcmpl-1", "model": "model-1", "choices": [choice]})
    elif kind == "file":
        headers = {"Content-Type": "application/octet-stream", "ETag": '"1"'}
        exchange.respond(200, big(int(count)).encode(), headers)
    elif paced := paced_kinds.get(kind):
        exchange.start()
        paced(exchange, int(count))
    else:
        if kind in ("text", "reasoning", "call"):
            path = exchange.path.removeprefix(f"/{kind}/{count}")
            label, body = _recorded(kind, int(count), path)
        else:
            label = "application/x-ndjson" if kind == "lines" else "text/event-stream"
            body = _backlog(kind, int(count))
        exchange.start(headers={"Content-Type": label})
        exchange.raw(body)
        exchange.keep_alive()


def serve(pipe):
    with LoopbackServer(_answer, tls.for_server(), record=False) as server:
        pipe.send(server.url)
        pipe.recv()


@contextmanager
def spawned(target=serve):
    """Yield the URL that `target` sends. It serves until something is sent back."""
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    process = context.Process(target=target, args=(far,), daemon=True)
    process.start()
    far.close()
    try:
        yield near.recv()
    finally:
        near.send(None)
        process.join()
