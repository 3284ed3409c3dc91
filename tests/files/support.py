"""A file, and ways to serve it badly."""

import configparser
import random
import re
from pathlib import Path

import tenacity

from resumable.transports.base import Response, Transport
from resumable.wire.messages import Headers

SIZE = 30_000
THIRD = SIZE // 3
OLD, NEW = (random.Random(seed).randbytes(SIZE) for seed in (1, 2))
MONDAY, TUESDAY = "Mon, 05 Jan 2026 10:00:00 GMT", "Tue, 06 Jan 2026 10:00:00 GMT"
TAG = {"ETag": '"old"'}
NEW_TAG = {"ETag": '"new"'}


def no_wait():
    return tenacity.Retrying(sleep=lambda seconds: None)


def start_of(exchange):
    """The offset that the request asks for, or `None`."""
    match = re.match(r"bytes=(\d+)-", exchange.request.headers.get("Range", ""))
    return int(match[1]) if match else None


def send(exchange, status, body, headers, cut=None, framing=None):
    exchange.start(status, headers, "application/octet-stream", framing or len(body))
    exchange.send(body[:cut])
    if cut is not None and cut <= len(body):
        exchange.cut()


def whole(content=OLD, headers=TAG, **how):
    """A handler that ignores `Range`."""
    return lambda exchange: send(exchange, 200, content, headers, **how)


def ranged(content=OLD, headers=TAG, *, status=206, most=None, shift=0, total=None, **how):
    """A handler that honours `Range`, and ignores `If-Range`."""

    def handler(exchange):
        start = start_of(exchange)
        if start is None:
            return send(exchange, 200, content, headers, **how)
        if start >= len(content):
            return send(exchange, 416, b"", {**headers, "Content-Range": f"bytes */{len(content)}"})
        start += shift
        body = content[start:][:most]
        span = f"bytes {start}-{start + len(body) - 1}/{total or len(content)}"
        return send(exchange, status, body, {**headers, "Content-Range": span}, **how)

    return handler


def bare_slice(content=OLD, headers=TAG, **how):
    """A handler that sends the slice under a 200, with no `Content-Range`."""
    return lambda exchange: send(exchange, 200, content[start_of(exchange) :], headers, **how)


def in_turn(*handlers):
    """One handler a request. The last serves all the rest."""
    return lambda exchange: handlers[min(exchange.number, len(handlers) - 1)](exchange)


class Canned(Transport, Response):
    """Stands in for the server of the sample, whose address is part of its record."""

    status = 206
    headers = Headers({"ETag": '"v1"', "Content-Range": "bytes 0-11/12"})

    def send(self, request, abort):
        self.asked, self.body = request.headers, [b"", b"hello, world"]
        return self

    def read(self, decode=True):
        return self.body.pop()


def ranges_asked(server):
    return [request.headers.get("Range") for request in server.requests]


def names(directory):
    return sorted(path.name for path in directory.iterdir())


def register_protocols():
    """Do what the entry points do, so that the tests run from a tree that is not installed."""
    import fsspec

    config = configparser.ConfigParser()
    config.read(Path(__file__).parents[2] / "setup.cfg")
    for line in config["options.entry_points"]["fsspec.specs"].strip().splitlines():
        name, _, target = line.split()
        fsspec.register_implementation(name, target, clobber=True)
