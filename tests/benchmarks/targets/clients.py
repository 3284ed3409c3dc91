"""The rows for each way to sit under another client, beside that client alone. Nothing is cut."""

import asyncio
import atexit
import json
import statistics
import time
from functools import partial

import boto3
import httpx
import ollama
import openai
import requests

from resumable.integrations.boto3 import protect
from resumable.integrations.requests import Adapter
from resumable.integrations.sdk import async_http_client, http_client, http_transport
from resumable.testing import FakeModel
from tests.benchmarks.targets import sdk_calls, server, tls
from tests.benchmarks.targets.row import Row, interleave

CHAT = {"model": "m", "messages": sdk_calls.ASK, "stream": True}
LOADS = {
    "50 tokens at once": (50, 0, 31),
    "2,000 tokens at once": (2000, 0, 7),
    "300 tokens 1 ms apart": (300, 0.001, 5),
}
"""Tokens a reply, seconds between them, and rounds."""


def on_httpx(url, ours):
    client = http_client(httpx) if ours else httpx.Client()
    return partial(sdk_calls.chat, openai.OpenAI(base_url=url, api_key="k", http_client=client))


def on_a_transport(url, ours):
    client = ollama.Client(url, transport=http_transport(httpx) if ours else None)
    return lambda: [part.message.content for part in client.chat(**CHAT)]


def in_asyncio(url, ours):
    healing, loop = async_http_client() if ours else None, asyncio.new_event_loop()
    client = openai.AsyncOpenAI(base_url=url, api_key="k", http_client=healing)

    async def read():
        chunks = await client.chat.completions.create(**CHAT)
        return [chunk.choices[0].delta.content or "" async for chunk in chunks]

    atexit.register(loop.run_until_complete, asyncio.sleep(0.01))  # Its generators have to close.
    return lambda: loop.run_until_complete(read())


def under_requests(url, ours):
    session = requests.Session()
    if ours:
        session.mount("https://", Adapter())

    def read():
        lines = session.post(f"{url}/chat/completions", json=CHAT, stream=True).iter_lines()
        chunks = (json.loads(line[6:]) for line in lines if line.startswith(b"data: {"))
        return [chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks]

    return read


def under_boto3(url, ours):
    session = boto3.Session("key-id", "secret", region_name="us-east-1")
    client = session.client("bedrock-runtime", endpoint_url=url)
    client, ask = (
        protect(client) if ours else client,
        [{"role": "user", "content": [{"text": "?"}]}],
    )

    def read():
        events = client.converse_stream(modelId="m", messages=ask)["stream"]
        return [e["contentBlockDelta"]["delta"]["text"] for e in events if "contentBlockDelta" in e]

    return read


ENTRY_POINTS = {
    "`http_client(httpx)`": ("openai", on_httpx),
    "`http_transport(httpx)`": ("ollama", on_a_transport),
    "`async_http_client()`": ("AsyncOpenAI", in_asyncio),
    "`Adapter()`": ("requests", under_requests),
    "`protect()`": ("boto3", under_boto3),
}


class ModelOverTls(FakeModel):
    def __post_init__(self):
        super().__post_init__()
        self._tls = tls.for_server()


def serve(pipe, text, delay):
    with ModelOverTls(text, delay=delay, diverge=False) as model:
        pipe.send(model.url.replace("http:", "https:"))
        pipe.recv()


def cpu(text, read):
    started = time.process_time()
    pieces = read()
    seconds = time.process_time() - started
    assert "".join(pieces) == text
    return seconds


def entry_points(_):
    for load, (tokens, delay, rounds) in LOADS.items():
        text = " word" * tokens
        with server.spawned(partial(serve, text=text, delay=delay)) as url:
            for name, (stock, make) in ENTRY_POINTS.items():
                readers = {ours: make(url, ours) for ours in (True, False)}
                runs = interleave(readers, rounds + 1, partial(cpu, text))
                ours, alone = (statistics.median(runs[key][1:]) * 1000 for key in readers)
                yield Row(
                    f"{name}, {load}",
                    f"{ours:.1f} ms",
                    f"{stock} alone, {alone:.1f} ms",
                    measured=f"{ours / alone:.2f}×",
                )
