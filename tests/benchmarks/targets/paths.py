"""The rows for every other way to read, each at a small size, a usual one and ten times that."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from unittest import mock

import anthropic
import boto3
import ollama
import openai

import resumable
from resumable import cli
from resumable.transports.base import Response, Transport
from resumable.wire.messages import Headers
from tests.benchmarks.targets import sdk_calls, server
from tests.benchmarks.targets.readers import CLIENT, SESSION, launchdarkly
from tests.benchmarks.targets.row import Row, interleave
from tests.dialects.support import ALL_PATHS, ASK, body_for

SMALL, USUAL, LARGE = 50, 2_000, 20_000
CHAT = ALL_PATHS["openai_chat"]


def replies(url):
    """A reader takes a base URL and returns all the text that it got."""
    peers = {
        "openai_chat": ("openai", _openai(sdk_calls.chat)),
        "openai_completions": ("openai", _openai(_completions)),
        "openai_responses": ("openai", _openai(sdk_calls.responses)),
        "anthropic": ("anthropic", _anthropic()),
        "ollama": ("ollama", _ollama()),
        "bedrock_converse": ("boto3", _boto3()),
    }
    row = partial(_row, expected=server.words)
    for dialect in ALL_PATHS:
        ours = partial(_reply, "".join, dialect)
        yield row(f"Reply text, `{dialect}`", f"{url}/text", ours, *peers.get(dialect, ()))
    views = {
        "`read()`": resumable.Reply.read,
        "`events()`": lambda reply: sum(1 for _ in reply.events()) and reply.text,
    }
    for name, view in views.items():
        yield row(name, f"{url}/text", partial(_reply, view, "openai_chat"), *peers["openai_chat"])
    transport = resumable.Urllib3Transport()
    ours = partial(_reply, "".join, "openai_chat", transport=transport)
    yield row("Reply text, on `Urllib3Transport`", f"{url}/text", ours, *peers["openai_chat"])
    for dialect in ("openai_chat", "openai_responses", "anthropic"):
        ours = partial(_reply, lambda reply: reply.read() and reply.reasoning, dialect)
        yield row(f"Reasoning, `{dialect}`", f"{url}/reasoning", ours)
        ours = partial(_reply, _argument, dialect)
        yield row(f"A tool call, `{dialect}`", f"{url}/call", ours)
    yield row("`resumable chat`", f"{url}/text", _chat_command)


def events(url):
    """A reader takes a URL and returns the data of its last event."""
    row = partial(_row, expected=lambda count: server.data(count - 1))
    peer = "launchdarkly-eventsource"
    on_urllib3 = partial(_events, transport=resumable.Urllib3Transport())
    cursor = partial(_events, strategy=resumable.Cursor(position="n", query="after"))
    yield row("Events", f"{url}/packed", _events, peer, _peer)
    yield row("Events, on `Urllib3Transport`", f"{url}/packed", on_urllib3, peer, _peer)
    yield row("Events with CRLF, types and pings", f"{url}/varied", _events, peer, _peer)
    yield row("`batches()`", f"{url}/packed", _batches, peer, _peer)
    yield row("A `Cursor` in the JSON", f"{url}/packed", cursor, peer, _peer_with_a_cursor)
    yield row("NDJSON", f"{url}/lines", _events, "requests", _lines)
    yield row("`resumable events`", f"{url}/packed", _events_command)


def growth(_):
    """One token comes at each read, as from a real model."""
    paths = {
        "`snapshots()`": (_snapshots, 5_000, "ms of CPU"),
        "`display()`": (_display, 5_000, "ms of CPU"),
        "A reply's `checkpoint_file`": (_bytes_stored, 1_000, "kB written"),
    }
    for work, (measure, count, unit) in paths.items():
        runs = interleave({n: n for n in (count, 10 * count)}, 3, measure)
        small, large = map(median, runs.values())
        yield Row(
            f"{work}, one token a read",
            f"{10 * count:,} tokens, {large:,.0f} {unit}",
            f"{count:,} tokens, {small:,.0f} {unit}",
            "at most 15×",
            f"{large / small:.1f}×",
            large <= 15 * small,
        )


def _row(work, url, ours, name="", peer=None, *, expected):
    def cpu(case):
        reader, count = case
        started = time.process_time()
        got = reader(f"{url}/{count}")
        seconds = time.process_time() - started
        assert got == expected(count), (work, reader)
        return seconds * 1000

    cases = [(ours, SMALL), (ours, USUAL), (ours, LARGE)]
    cases += [(peer, SMALL), (peer, USUAL)] if peer else []
    runs = interleave({case: case for case in cases}, 6, cpu)
    small, usual, large, *theirs = (median(each[1:]) for each in runs.values())
    mine = f"{small:.2f}, {usual:.1f}, {large:.0f} ms"
    grows = f"grows {large / usual:.1f}×"
    if not theirs:
        return Row(work, mine, "", "grows at most 15×", grows, large <= 15 * usual)
    return Row(
        work,
        mine,
        f"{name}, {theirs[0]:.2f}, {theirs[1]:.1f} ms",
        "2× less CPU, grows at most 15×",
        f"{theirs[0] / small:.1f}×, {theirs[1] / usual:.1f}×; {grows}",
        min(theirs[0] / small, theirs[1] / usual) >= 2 and large <= 15 * usual,
    )


def _reply(view, dialect, base, **options):
    with CLIENT.generate(base + ALL_PATHS[dialect], json=body_for(dialect), **options) as reply:
        return view(reply)


def _argument(reply):
    reply.read()
    return json.loads(reply.tool_calls[0].arguments)["text"]


def _once(make):
    """A client is made once for each base URL, in the round that warms up."""
    clients = {}
    return lambda base: clients.get(base) or clients.setdefault(base, make(base))


def _openai(call):
    client = _once(lambda base: openai.OpenAI(base_url=f"{base}/v1", api_key="k"))
    return lambda base: "".join(call(client(base)))


def _completions(client):
    chunks = client.completions.create(model="m", prompt="Once:", stream=True)
    return [chunk.choices[0].text for chunk in chunks if chunk.choices]


def _anthropic():
    client = _once(lambda base: anthropic.Anthropic(base_url=base, api_key="k"))
    return lambda base: "".join(sdk_calls.messages(client(base)))


def _ollama():
    client = _once(ollama.Client)
    return lambda base: "".join(p.message.content for p in client(base).chat("m", ASK, stream=True))


def _boto3():
    session = boto3.Session("key-id", "secret", region_name="us-east-1")
    client = _once(lambda base: session.client("bedrock-runtime", endpoint_url=base))

    def read(base):
        stream = client(base).converse_stream(modelId="m:0", **body_for("bedrock_converse"))
        deltas = (event.get("contentBlockDelta") for event in stream["stream"])
        return "".join(delta["delta"]["text"] for delta in deltas if delta)

    return read


def _events(url, **options):
    with CLIENT.events(url, **options) as stream:
        for event in stream:
            data = event.data
    return data


def _batches(url):
    with CLIENT.events(url) as stream:
        for batch in stream.batches():
            data = batch[-1].data
    return data


def _peer(url):
    last = deque(maxlen=1)
    launchdarkly(url, last.append)
    return last[0]


def _peer_with_a_cursor(url):
    last = deque(maxlen=1)
    launchdarkly(url, lambda data: last.append((json.loads(data)["n"], data)))
    return last[0][1]


def _lines(url):
    with SESSION.get(url, stream=True) as response:
        for line in response.iter_lines(65536):
            data = line.decode()
    return data


def _command(*words):
    with tempfile.TemporaryDirectory() as folder:
        assert cli.main([*words, "-o", f"{folder}/out"]) == 0
        return Path(folder, "out").read_text("utf-8")


def _chat_command(base):
    with mock.patch.dict(os.environ, OPENAI_BASE_URL=f"{base}/v1", OPENAI_API_KEY="k"):
        return _command("chat", "--provider", "openai", "--model", "m", "Go on.").rstrip("\n")


def _events_command(url):
    return _command("events", url)[-1000:].splitlines()[-1]


class _Drip(Transport):
    """Gives one event at each read, with no socket to wait for."""

    def __init__(self, count):
        self.events = server.chat_events(count)

    def send(self, request, abort):
        rest, headers = iter(self.events), Headers({"Content-Type": "text/event-stream"})
        read = {"read": lambda self, decode=True: next(rest, b""), "close": lambda self: None}
        return type("Dripping", (Response,), {"status": 200, "headers": headers, **read})()


@contextlib.contextmanager
def _dripping(count, **options):
    body, transport = body_for("openai_chat"), _Drip(count)
    url = f"http://127.0.0.1{CHAT}"
    with resumable.generate(url, json=body, transport=transport, **options) as reply:
        yield reply
    assert reply.text == "".join(map(server.token, range(count)))


def _snapshots(count):
    with _dripping(count) as reply:
        started = time.process_time()
        for _ in reply.snapshots():
            pass
        return (time.process_time() - started) * 1000


def _display(count):
    """A stand-in for the kernel asks for the HTML at each redraw, as the real one does."""
    handle = SimpleNamespace(update=lambda shown: shown._repr_html_())
    kernel = {
        "IPython": SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=None)),
        "IPython.display": SimpleNamespace(display=lambda *_, **__: handle),
    }
    with mock.patch.dict(sys.modules, kernel), _dripping(count) as reply:
        started = time.process_time()
        reply.display()
        return (time.process_time() - started) * 1000


def _bytes_stored(count):
    def written():
        return int(Path("/proc/self/io").read_text("ascii").split()[3])

    with tempfile.TemporaryDirectory() as folder:
        before = written()
        with _dripping(count, checkpoint_file=f"{folder}/reply") as reply:
            for _ in reply:
                pass
        return (written() - before) / 1000
