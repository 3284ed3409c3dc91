"""`resumable check`: does this endpoint really resume?

It says yes only for what it saw happen, and "could not tell" wherever two readings remain.
"""

from __future__ import annotations

import argparse
import uuid
from collections.abc import Callable
from contextlib import closing
from functools import partial

from resumable._core.call import Call, default_transport
from resumable._events import feeds
from resumable._events.reader import ACCEPT, ACCEPT_ANY
from resumable.cli import _curl as curl
from resumable.cli import _failures as failures
from resumable.cli import _values as values
from resumable.cli._check.feed import FEW, check_feed
from resumable.cli._check.file import check_file
from resumable.cli._check.probe import MAX_BYTES, OpenResponse, Probe, Stop
from resumable.cli._check.report import Findings, Verdict, unknown
from resumable.cli._check.watch import check_watch, greets_as_ntfy
from resumable.cli._output import Output, one_line
from resumable.errors import StreamError, UsageError
from resumable.wire._status import quote
from resumable.wire.messages import STREAM_ID, Request, public_url

SUMMARY = "find out whether an endpoint really resumes (exit 0 yes, 1 no, 2 could not tell)"

_SSE_OPENINGS = (b"data:", b"event:", b"id:", b"retry:")


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", type=values.text, metavar="URL")
    add(
        "--wait",
        type=values.seconds,
        default=5.0,
        metavar="SECONDS",
        help="the longest that each connection lasts (default: 5)",
    )
    add("--framing", choices=("sse", "ndjson"), help="read it as this, whatever its content type")
    add("--feed", type=str.lower, choices=feeds.FEEDS, help="read it as this kind of change feed")
    add("-o", "--output", type=values.path, metavar="FILE", help="write the report to this file")
    add("-s", "--silent", action="store_true", help=argparse.SUPPRESS)
    curl.add_request(parser)


def run(arguments: argparse.Namespace) -> int:
    accept = ACCEPT_ANY if arguments.framing == "ndjson" else ACCEPT
    headers = {"Accept": accept, "Cache-Control": "no-cache"}
    options = curl.request_options(arguments)
    call = Call(arguments.url, options, {}, headers=headers, read_timeout=1e6)
    request, findings = call.request, Findings()
    with Output(arguments.output) as out, closing(default_transport()) as transport:
        feed = arguments.feed or feeds.detect(request)
        feed = None if feed == "langgraph" else feed  # A run is no change feed: it has plain ids.
        if request.method != "GET" and not feed:
            out.say(
                f"This {request.method} will be sent up to three times, and whatever it starts "
                "may run, and be billed, each time."
            )
        probe = Probe(transport, arguments.wait, arguments.framing)
        watch = partial(check_watch, arguments.url, options, arguments.wait, findings)
        try:
            verdict = watch(feed) if feed else _examine(probe, request, findings, watch)
        except UsageError:
            raise
        except StreamError as error:
            verdict = unknown(failures.describe(error))
        lines = [f"{request.method} {public_url(request.url)}", *verdict.lines(findings)]
        out.write("".join(f"{one_line(probe.secrets.hide(line))}\n" for line in lines))
    return verdict.status


def _examine(
    probe: Probe, request: Request, findings: Findings, watch: Callable[[str], Verdict]
) -> Verdict:
    """`watch` checks a known feed, which this may turn out to be."""
    if request.method == "POST" and STREAM_ID not in request.headers:
        # As `events()` does, so that a relay can confirm the stream.
        request = request.with_headers({STREAM_ID: uuid.uuid4().hex})
    with probe.open(request) as first:
        if first.head.status == 406 and request.method == "GET":
            return check_file(probe, request, findings)  # It has nothing to offer as a stream.
        first.require_success()
        if first.head.status == 204:
            return unknown("It answered 204, so there is nothing to read.")
        if first.framing:
            sample = first.sample(FEW)
            if sample.events and greets_as_ntfy(sample.events[0]):
                return watch("ntfy")
            return check_feed(probe, request, sample, findings)
        if doubt := _doubt_about_file(request, first):
            return unknown(doubt)
    return check_file(probe, request, findings)


def _doubt_about_file(request: Request, first: OpenResponse) -> str | None:
    kind, body = quote(first.head.content_type or "no type"), first.body(16, decode=True)
    if body.lstrip().startswith(_SSE_OPENINGS):
        return f"It looks like SSE, but is sent as {kind}. Pass --framing sse."
    if first.head.content_type == "application/json" and "Content-Length" not in first.head.headers:
        first.body(MAX_BYTES, decode=True)
        if first.stop is Stop.TIME:
            return "Its JSON did not end, so it may be a watch. Pass --feed or --framing ndjson."
    if request.method != "GET":
        return (
            f'It answered with {kind}, not a stream: it may need "stream": true in the body, or '
            f"ignore it. The body begins: {quote(body.decode(errors='replace'))}"
        )
    return None
