"""Scripted servers, and a reader that reports how its stream ended."""

import re
import time
from types import SimpleNamespace

import tenacity

import resumable

END = "event: end\ndata: bye\n\n"


def sse(*numbers):
    """An event for each number, which is both its id and its data."""
    return "".join(f"id: {n}\ndata: {n}\n\n" for n in numbers)


def strings(*numbers):
    return [str(n) for n in numbers]


def cut(body="", **head):
    def step(exchange):
        exchange.start(**head)
        exchange.send(body)
        exchange.cut()

    return step


def tidy(body="", **head):
    def step(exchange):
        exchange.start(**head)
        exchange.send(body)

    return step


def stall(body=""):
    def step(exchange):
        exchange.start()
        exchange.send(body)
        exchange.stall()

    return step


def status(code, body="", headers=None, **head):
    return lambda exchange: exchange.respond(code, body, headers, **head)


def hang_up(exchange):
    exchange.cut()


def script(*steps):
    """A handler that takes one step a request, and repeats the last. Text is a body, then a cut."""
    steps = [cut(step) if isinstance(step, str) else step for step in steps]
    return lambda exchange: steps[min(exchange.number, len(steps) - 1)](exchange)


def sent(server, header="Last-Event-ID"):
    return [request.headers.get(header) for request in server.requests]


def no_sleep(waits=None, **policy):
    return tenacity.Retrying(sleep=([] if waits is None else waits).append, **policy)


def read(url, policy=None, **options):
    """Read to the end without sleeping. Gives `events`, `data`, `error`, `waits` and `stream`."""
    run = SimpleNamespace(events=[], waits=[], error=None)
    retry = no_sleep(run.waits, **policy or {})
    with resumable.events(url, retry=retry, **options) as run.stream:
        try:
            for event in run.stream:
                run.events.append(event)
        except resumable.StreamError as error:
            run.error = error
    run.data = [event.data for event in run.events]
    return run


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.002)
    return condition()


class InLines(resumable.Urllib3Transport):
    """Gives a body in reads of a line or less, however its bytes arrive."""

    def send(self, request, abort):
        response = super().send(request, abort)
        reads = iter(response.read, b"")
        lines = (line for data in reads for line in re.findall(rb"(?s).{0,80}?\n|.{1,80}", data))
        response.read = lambda decode=True: next(lines, b"")
        return response
