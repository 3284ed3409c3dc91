"""One call, under the memory cap."""

import resource
import tempfile
import threading
import time
from collections import deque
from pathlib import Path

import resumable
from tests.benchmarks.limits import server
from tests.benchmarks.soak.process import memory

CAP = 512 * server.MB
WATCHED_SECONDS = 3
MOST_GROWTH_MB = 10
"""One read of blank lines takes about 8 MB while it is decoded, and a sample may fall on that."""
WHOLE, HARMLESS = "whole", "harmless"


def drain(items):
    deque(items, maxlen=0)


def events(url, **options):
    return resumable.events(url, **options), drain


def parsed_events(url):
    return resumable.events(url), lambda stream: drain(event.json() for event in stream)


def generate(url, **options):
    body = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
    return resumable.generate(f"{url}/v1/chat/completions", json=body, **options), drain


def download(url):
    def save(_):
        with tempfile.TemporaryDirectory() as directory:
            size = resumable.download(url, Path(directory, "file")).stat().st_size
        assert size == server.BOMB_MB * server.MB

    return None, save


def open_url(url):
    def read(file):
        size = sum(map(len, iter(lambda: file.read(server.MB), b"")))
        assert size == server.BOMB_MB * server.MB

    return resumable.open_url(url), read


CALLS = {
    "events": events,
    "events, forever": lambda url: events(url, until=resumable.Until.FOREVER),
    "event.json": parsed_events,
    "generate": generate,
    "generate, live reasoning": lambda url: generate(url, live_reasoning=True),
    "reply.events": lambda url: (generate(url)[0], lambda reply: drain(reply.events())),
    "download": download,
    "open_url": open_url,
}


def watch(stream, consume):
    """Let it run, and then close it from another thread."""
    sizes = []

    def look():
        for _ in range(2):
            time.sleep(WATCHED_SECONDS / 2)
            sizes.append(memory())
        stream.close()

    threading.Thread(target=look, daemon=True).start()
    consume(stream)
    if len(sizes) < 2:
        return "ended silently"
    growth = sizes[1] - sizes[0]
    return HARMLESS if growth <= MOST_GROWTH_MB else f"grew by {growth:.0f} MB"


def attempt(pipe, call, url, expected):
    resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))
    started, message = time.monotonic(), ""
    try:
        stream, consume = CALLS[call](url)
        outcome = watch(stream, consume) if expected == HARMLESS else consume(stream) or WHOLE
        passed = outcome == expected
    except Exception as error:
        outcome, message = f"`{type(error).__name__}`", str(error)[:300]
        passed = not isinstance(expected, str) and isinstance(error, expected)
    pipe.send((passed, outcome, message, time.monotonic() - started, memory("VmHWM")))
