"""`resumable events`: print a feed's events, each once."""

from __future__ import annotations

import argparse
import json
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import resumable
from resumable._events.feeds import FEEDS
from resumable.cli import _curl as curl
from resumable.cli import _values as values
from resumable.cli._journal import Journal
from resumable.cli._output import Output, Warnings

SUMMARY = "print the events of an SSE or NDJSON stream as they arrive"

STRATEGIES = {
    "auto": resumable.Auto(),
    "last-event-id": resumable.LastEventId(),
    "allow-gaps": resumable.LastEventId(allow_gaps=True),
    "restart": resumable.Restart(),
    "rejoin": resumable.Rejoin(),
}


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("url", type=values.text, metavar="URL")
    add("--jsonl", action="store_true", help="print one object an event: id, event, data")
    add(
        "--until",
        type=_ending,
        metavar="END",
        help="the name of the event that ends the stream, eof or forever "
        "(default: 'event: end' or 'data: [DONE]')",
    )
    add(
        "--checkpoint",
        type=values.path,
        metavar="FILE",
        help="keep the position here, so that the next run goes on from it; -o then appends",
    )
    how = parser.add_mutually_exclusive_group().add_argument
    how("--strategy", choices=STRATEGIES, help="how to go on after a cut (default: auto)")
    how("--feed", type=str.lower, choices=FEEDS, help="read it as this kind of change feed")
    how(
        "--cursor",
        type=_cursor,
        metavar="PATH=PARAMETER",
        help="where the position is in an event's JSON, and the query parameter that takes it, "
        "such as meta.seq=after",
    )
    add("--allow-gaps", action="store_true", help="accept a jump in the positions of --cursor")
    add("--inclusive", action="store_true", help="the server repeats the events at --cursor")
    add("--framing", choices=("sse", "ndjson"), help="read it as this, whatever its content type")
    curl.add_request(parser)
    curl.add_transfer(parser)


def run(arguments: argparse.Namespace) -> int:
    # The library expands `~` in a checkpoint's name, and the journal has to lie beside it.
    checkpoint = arguments.checkpoint and os.path.expanduser(arguments.checkpoint)
    path = arguments.output
    if checkpoint and path and os.path.realpath(checkpoint) == os.path.realpath(path):
        raise resumable.UsageError("-o and --checkpoint need two different files.")
    strategy = STRATEGIES.get(arguments.strategy)
    if arguments.cursor:
        strategy = replace(
            arguments.cursor, inclusive=arguments.inclusive, allow_gaps=arguments.allow_gaps
        )
    elif arguments.inclusive:
        raise resumable.UsageError("--inclusive is for --cursor.")
    elif arguments.allow_gaps:
        raise resumable.UsageError("--allow-gaps is for --cursor. Try --strategy allow-gaps.")
    request = curl.request_options(arguments)
    with Output(path, durable=bool(checkpoint)) as out, Warnings(out.say):
        stream = resumable.events(
            arguments.url,
            until=arguments.until,
            strategy=strategy,
            feed=arguments.feed,
            framing=arguments.framing,
            checkpoint_file=checkpoint,
            **request,
            **curl.transfer_options(arguments, out.say),
        )
        if stream.finished and not arguments.silent:
            out.say(f"{checkpoint} says that this stream has ended. To read it again, remove it.")
        journal = None
        if checkpoint and path not in (None, "-") and os.path.isfile(path):
            journal = Journal(out, path, checkpoint, stream.checkpoint()["position"])
        write = journal.write if journal else out.write
        with stream, _signals_between_events(stream) if checkpoint else nullcontext():
            for event in stream:
                write(f"{_as_json(event) if arguments.jsonl else event.data}\n")
            if journal:
                journal.settle()
    return 0


def _ending(word: str) -> resumable.Until | str:
    name = values.text(word).removeprefix("event:").strip()
    if not name:
        raise argparse.ArgumentTypeError("takes an event's name, eof or forever")
    return {until.value: until for until in resumable.Until}.get(word.lower(), name)


def _cursor(word: str) -> resumable.Cursor:
    path, _, parameter = (part.strip() for part in values.text(word).partition("="))
    if not (path.strip(".") and parameter):
        raise argparse.ArgumentTypeError("takes a path and a query parameter, such as seq=after")
    return resumable.Cursor(position=path.removeprefix("."), query=parameter)


def _as_json(event: resumable.Event) -> str:
    return json.dumps(
        {"id": event.id, "event": event.event, "data": event.data}, ensure_ascii=False
    )


@contextmanager
def _signals_between_events(stream: resumable.EventStream) -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the event in hand is both written and in the checkpoint.

    Between those two, the next run would repeat it. A second signal acts at once.
    """
    numbers = (signal.SIGINT, signal.SIGTERM)
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) is not signal.SIG_IGN}
    caught = []

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def stop(number: int, frame: object) -> None:
        restore()
        caught.append(number)
        stream.close()

    for number in before:
        signal.signal(number, stop)
    try:
        yield
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
