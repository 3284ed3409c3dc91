"""`resumable proxy`: break an application's connections on purpose."""

from __future__ import annotations

import argparse
import re
import time
from functools import partial
from typing import TYPE_CHECKING

from resumable.cli import _values as values
from resumable.cli._failures import cannot_listen
from resumable.cli._output import Output, say
from resumable.errors import UsageError

if TYPE_CHECKING:
    from resumable.testing import Fault, FlakyProxy, Injection

SUMMARY = "forward to a server, and break its responses on purpose"

_KINDS = {
    "Cut": "close the connection without ending the body",
    "Reset": "abort the connection",
    "End": "end the body tidily, as if it were whole",
    "Stall": "go silent",
}
_BYTES = {"b": 1, "kb": 1024, "mb": 1024**2, "gb": 1024**3}
_PLACE = re.compile(r"([0-9]{1,15}) ?([kmg]?b)?", re.IGNORECASE)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Each response takes the next fault, in the order given, round and round; with none given, "
        "--cut 3 --streams-only. WHERE is a number of events, or a size such as 500b, 64kb or 2mb."
    )
    add = parser.add_argument
    add("url", type=values.text, metavar="URL", help="the server to forward to")
    add("--port", type=values.port, default=0, help="on 127.0.0.1 (default: any free one)")
    for kind, meaning in _KINDS.items():
        add(
            f"--{kind.lower()}",
            action="append",
            dest="script",
            type=partial(_fault, kind),
            metavar="WHERE",
            help=meaning,
        )
    add("--pass", action="append_const", dest="script", const=None, help="leave a response whole")
    add("--streams-only", action="store_true", help="leave all but SSE and NDJSON responses whole")
    add("--seed", type=values.count, metavar="N", help="random faults, the same for the same N")
    add("--max-faults", type=values.count, metavar="N", help="behave after this many")


def run(arguments: argparse.Namespace) -> int:
    with start(arguments) as proxy, Output() as out:
        out.write(f"{proxy.url}\n")
        out.say("Use that URL in place of the server's. Ctrl-C stops the proxy.")
        while True:
            time.sleep(3600)


def start(arguments: argparse.Namespace) -> FlakyProxy:
    """The running proxy. It keeps no record, since it may run for days."""
    from resumable.testing import Cut, FlakyProxy

    default = [] if arguments.script or arguments.seed is not None else [Cut(events=3)]
    if arguments.script and arguments.seed is not None:
        raise UsageError("Give faults or --seed, not both.")
    try:
        return FlakyProxy(
            arguments.url,
            arguments.script or default,
            repeat=arguments.seed is None,
            seed=arguments.seed,
            streams_only=arguments.streams_only or bool(default),
            max_faults=arguments.max_faults,
            on_fault=_report,
            port=arguments.port,
            record=False,
        )
    except OSError as error:
        raise cannot_listen(f"port {arguments.port}", error) from None


def _fault(kind: str, word: str) -> Fault:
    from resumable import testing

    if not (match := _PLACE.fullmatch(word)):
        raise argparse.ArgumentTypeError(f"takes a number of events or a size (64kb), not {word!r}")
    make: type[Fault] = getattr(testing, kind)
    number, unit = int(match[1]), match[2]
    return make(body_bytes=number * _BYTES[unit.lower()]) if unit else make(events=number)


def _report(injection: Injection) -> None:
    say(f"Response {injection.number + 1}: {injection.fault!r}")
