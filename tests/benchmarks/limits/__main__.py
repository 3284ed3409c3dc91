"""Oversized and endless input, each in a fresh process whose address space is capped at 512 MB.

Run `python -m tests.benchmarks.limits`, with a word to run only the cases that have it. Each case
says beforehand how it must end: with one of our errors, with all of the data, or not at all but in
flat memory and ready to be closed.
"""

import argparse
import sys

from resumable import (
    HTTPStatusError,
    LimitError,
    RetriesExhaustedError,
)
from tests.benchmarks.limits import server
from tests.benchmarks.limits.client import HARMLESS, WHOLE, attempt
from tests.benchmarks.soak.process import SPAWN, in_another_process

DEADLINE = 30
STREAMS = ("events", "generate")
FILES = ("download", "open_url")
ALL = STREAMS + FILES

CASES = [
    ("An endless line", "line", STREAMS, LimitError),
    ("An endless NDJSON line", "ndjson-line", STREAMS, LimitError),
    ("An event of endless lines", "event", STREAMS, LimitError),
    ("An endless id", "id", STREAMS, LimitError),
    ("An endless comment line", "comment-line", STREAMS, LimitError),
    ("An endless header line", "header-line", ALL, LimitError),
    ("Endless headers", "headers", ALL, LimitError),
    ("Endless `100 Continue`", "continues", ALL, LimitError),
    ("An endless chunk size", "chunk-size", ALL, LimitError),
    ("Endless trailers", "trailers", ALL, LimitError),
    ("An endless error body", "error-body", ALL, HTTPStatusError),
    ("An event of 63 MiB", "largest", ["events"], WHOLE),
    ("A gzip bomb, 2 GiB in one line", "bomb", STREAMS, LimitError),
    ("A gzip bomb of comments", "comment-bomb", STREAMS, HARMLESS),
    ("A gzip bomb as an error body", "error-bomb", ALL, HTTPStatusError),
    ("A gzip bomb as a file", "file-bomb", FILES, WHOLE),
    ("Endless comments", "comments", STREAMS, HARMLESS),
    ("Endless blank lines", "blank-lines", STREAMS, HARMLESS),
    ("Endless pings", "pings", STREAMS, HARMLESS),
    ("Endless ids with no data", "ids", STREAMS, HARMLESS),
    ("An endless replay", "replay", ["events"], HARMLESS),
    ("An endless replay", "replay", ["generate"], LimitError),
    ("JSON a million deep", "nested", ["events"], WHOLE),
    ("JSON a million deep", "nested", ["event.json", "generate"], LimitError),
    ("The same as NDJSON", "nested-line", ["events"], WHOLE),
    ("The same as NDJSON", "nested-line", ["generate"], LimitError),
    ("The same in an error event", "nested-error", ["events"], WHOLE),
    ("The same in an error event", "nested-error", ["generate"], LimitError),
    ("The same as an error body", "nested-body", ALL, HTTPStatusError),
    ("JSON of 20 million arrays", "wide", ["event.json", "generate"], LimitError),
    ("A redirect loop", "redirects", ALL, LimitError),
    ("A `retry:` of 5,000 digits", "retry", [*STREAMS, "events, forever"], RetriesExhaustedError),
    ("A `Retry-After` of 5,000 digits", "retry-after", ALL, RetriesExhaustedError),
    ("A `Retry-After` in the year 9999", "retry-after-date", ALL, RetriesExhaustedError),
    ("Endless reasoning", "reasoning", ["generate"], LimitError),
    ("The same in 10 kB pieces", "long-reasoning", ["generate"], LimitError),
    ("The same in 10 kB pieces", "long-reasoning", ["generate, live reasoning"], LimitError),
    ("Endless contentless events", "contentless", ["generate", "reply.events"], LimitError),
    ("Endless tool arguments", "arguments", ["generate"], LimitError),
    ("Endless tool calls", "calls", ["generate"], LimitError),
    ("An endless answer", "answer", ["generate", "reply.events"], LimitError),
]


def run(call, url, expected):
    ours, theirs = SPAWN.Pipe()
    process = SPAWN.Process(target=attempt, args=(theirs, call, url, expected))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(DEADLINE) else (False, "no end", "", DEADLINE, 0)
    except EOFError:
        return False, "crashed", "", 0, 0
    finally:
        process.kill()
        process.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""], help="run only cases with one of these")
    parser.add_argument("--messages", action="store_true", help="print each error's message")
    arguments, failures = parser.parse_args(), 0
    print("| The server sends | To | Outcome | Slowest | Peak memory |\n|---|---|---|---|---|")
    with in_another_process(server.make) as remote:
        for title, way, calls, expected in CASES:
            if not any(word in f"{title} {way}" for word in arguments.words):
                continue
            results = [run(call, f"{remote.url}/{way}", expected) for call in calls]
            passes, outcomes, messages, seconds, peaks = zip(*results, strict=True)
            failures += passes.count(False)
            shown = ", ".join(dict.fromkeys(outcomes)) + ("" if all(passes) else " (FAILED)")
            to = "all four" if calls == ALL else "; ".join(calls)
            print(f"| {title} | {to} | {shown} | {max(seconds):.1f} s | {max(peaks):.0f} MB |")
            if arguments.messages or not all(passes):
                print(*dict.fromkeys(messages), sep="\n", file=sys.stderr)
    sys.exit(f"{failures} cases failed." if failures else 0)


if __name__ == "__main__":
    main()
