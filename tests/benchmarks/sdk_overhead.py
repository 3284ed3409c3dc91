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
CALLS = {
    "chat": lambda c: c.chat.completions.create(model="m", messages=ASK, stream=True),
    "responses": lambda c: c.responses.create(model="m", input="Go on.", stream=True),
    "messages": lambda c: c.messages.create(model="m", messages=ASK, max_tokens=9999, stream=True),
}
LOADS = [(2000, 0.0, 21), (300, 0.001, 9), (50, 0.0, 101)]
"""Tokens a reply, seconds between them, and replies."""


def serve(pipe, tokens, delay):
    with FakeModel(" word" * tokens, delay=delay, diverge=False) as model:
        pipe.send(model.url)
        pipe.recv()


def cpu(call, client):
    started = time.process_time()
    for _ in call(client):
        pass
    return time.process_time() - started


def compare(name, url, replies):
    sdk, base = (anthropic.Anthropic, url) if name == "messages" else (openai.OpenAI, f"{url}/v1")
    pair = [sdk(base_url=base, api_key="k", http_client=c) for c in (None, http_client())]
    runs = [[cpu(CALLS[name], client) for client in pair] for _ in range(replies + 1)][1:]
    alone = statistics.median(alone for alone, _ in runs)
    return alone, statistics.median(ours / alone for alone, ours in runs) - 1


def main():
    for tokens, delay, replies in LOADS:
        near, far = multiprocessing.Pipe()
        server = multiprocessing.Process(target=serve, args=(far, tokens, delay), daemon=True)
        server.start()
        url = near.recv()
        for name in CALLS:
            alone, extra = compare(name, url, replies)
            load = f"{tokens} tokens, {delay * 1000:g} ms apart"
            print(f"{name:10} {load:24} SDK alone {alone * 1000:6.1f} ms, with ours {extra:+.0%}")
        near.send(None)
        server.join()


if __name__ == "__main__":
    main()
