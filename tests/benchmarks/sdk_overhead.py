"""The CPU that `http_client()` adds to an SDK reading a reply that is not cut.

    python tests/benchmarks/sdk_overhead.py

The server is another process, and sends each event as an HTTP chunk of its own.
"""

import multiprocessing
import statistics
import time

import anthropic
import openai

from resumable.integrations.sdk import http_client
from resumable.testing import FakeModel

ASK = [{"role": "user", "content": "Go on."}]
LOADS = [(2000, 0.0, 21), (300, 0.001, 9), (50, 0.0, 101)]
"""Tokens a reply, seconds between them, and replies."""


def chat(client):
    chunks = client.chat.completions.create(model="m", messages=ASK, stream=True)
    return [chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices]


def responses(client):
    events = client.responses.create(model="m", input="Go on.", stream=True)
    return [event.delta for event in events if event.type == "response.output_text.delta"]


def messages(client):
    events = client.messages.create(model="m", messages=ASK, max_tokens=9999, stream=True)
    return [event.delta.text for event in events if event.type == "content_block_delta"]


def serve(pipe, text, delay):
    with FakeModel(text, delay=delay, diverge=False) as model:
        pipe.send(model.url)
        pipe.recv()


def cpu(call, client, text):
    started = time.process_time()
    pieces = call(client)
    seconds = time.process_time() - started
    assert "".join(pieces) == text
    return seconds


def compare(call, url, text, replies):
    sdk, base = (anthropic.Anthropic, url) if call is messages else (openai.OpenAI, f"{url}/v1")
    pair = [sdk(base_url=base, api_key="k", http_client=c) for c in (None, http_client())]
    runs = [[cpu(call, client, text) for client in pair] for _ in range(replies + 1)][1:]
    alone = statistics.median(alone for alone, _ in runs)
    return alone, statistics.median(ours / alone for alone, ours in runs) - 1


def measure(tokens, delay, replies):
    """By API: the seconds of the SDK alone, and the share that we add."""
    context, text = multiprocessing.get_context("spawn"), " word" * tokens
    near, far = context.Pipe()
    server = context.Process(target=serve, args=(far, text, delay), daemon=True)
    server.start()
    url = near.recv()
    costs = {c.__name__: compare(c, url, text, replies) for c in (chat, responses, messages)}
    near.send(None)
    server.join()
    return costs


def main():
    for tokens, delay, replies in LOADS:
        for name, (alone, extra) in measure(tokens, delay, replies).items():
            load = f"{tokens} tokens, {delay * 1000:g} ms apart"
            print(f"{name:10} {load:24} SDK alone {alone * 1000:6.1f} ms, with ours {extra:+.0%}")


if __name__ == "__main__":
    main()
