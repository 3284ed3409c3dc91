"""Cut a real model's answers where no prefill is to be had, and judge what the caller ends up with.

    python -m tests.benchmarks.models.answers [--model 1.7B] [--set NAME] [--cuts N] [--start N]

The manual has the method. The exit status is 1 if the cuts of all tasks together miss a target.
A cut's number is its seed. Lower ones were read to tune the rules, so the default ones begin at
`UNSEEN`. Whoever tunes on those must move it on, and write other tasks to hold out.
"""

import argparse
import json
import logging
import os
import random
import statistics
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

import resumable
from resumable.testing import no_wait
from resumable.transports.base import Response, Transport
from resumable.wire.messages import Headers
from tests.benchmarks.models import tasks
from tests.benchmarks.models.sampler import Sampler
from tests.real.support import servers
from tests.real.support.process import INSTALLED

WEIGHTS = {"360M": "smol-360m.gguf", "1.7B": "smol-1.7b.gguf"}
SETS = {
    "first": (tasks.FIRST, 16),
    "second": (tasks.SECOND, 12),
    "third": (tasks.THIRD, 20),
    "fourth": (tasks.FOURTH, 8),
    "held-out": (tasks.HELD_OUT, 8),
}
"""Each with the number of uncut answers that a task is asked for."""
LIMIT = 250
SLOTS = 8
UNSEEN = 6000
MOST_WRONG, LEAST_PASSED = 0.03, 0.85
COLUMNS = ("Task", "Uncut", "Pass", "Typed error", "Wrong", "Generations a cut", "Pause")
HEADER = f"| {' | '.join(COLUMNS)} |\n{'| --- ' * len(COLUMNS)}|"


class Played(Response):
    """Gives one piece for each read, so the model is asked for no more than the reply takes."""

    status = 200

    def __init__(self, pieces, limit, tally):
        """Without a limit, the connection breaks after the pieces."""
        self.headers = Headers({"Content-Type": "text/event-stream"})
        self._events = self._play(pieces, limit, tally)

    def read(self, decode=True):
        return next(self._events, b"")

    def close(self):
        self._events.close()

    def _play(self, pieces, limit, tally):
        with closing(pieces):
            for piece in pieces:
                tally.append(piece)
                yield _event({"content": piece})
        if limit is None:
            raise resumable.TransportError("The connection was cut.")
        yield _event({}, "length" if len(tally) == limit else "stop") + b"data: [DONE]\n\n"


def _event(delta, finish=None):
    chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


class CutOnce(Transport):
    """Plays the start of an answer, and gives every later request to the model."""

    def __init__(self, start, sampler, seed):
        self._start, self._sampler, self._seed = start, sampler, seed
        self._asked = Counter()
        self.generations = []
        """The pieces that were read of each."""

    def send(self, request, abort):
        self.generations.append(tally := [])
        if len(self.generations) == 1:
            return Played((piece for piece in self._start), None, tally)
        body = request.json()
        messages, limit = body["messages"], body["max_tokens"]
        self._asked[key := json.dumps(messages)] += 1
        pieces = self._sampler.pieces(messages, f"{self._seed} {self._asked[key]}", limit)
        return Played(pieces, limit, tally)


def question(task):
    return [{"role": "user", "content": task.prompt}]


def uncut(sampler, job):
    task, number = job
    return list(sampler.pieces(question(task), f"uncut {number}", LIMIT))


def cut(sampler, answers, job, prefill=False):
    """Cut an answer that passed. Every fourth cut is in its last fifth."""
    task, number = job
    dice, late = random.Random(f"{task.name} {number}"), number % 4 == 3
    pieces = answers[task.name][number % len(answers[task.name])]
    fifth = len(pieces) * 4 // 5
    start = pieces[: dice.randint(fifth + 1, len(pieces)) if late else dice.randint(1, fifth)]
    return read(sampler, task, start, f"cut {number}", prefill) | {"number": number, "late": late}


def read(sampler, task, start, seed, prefill=False):
    """The record of a reply that is cut after these pieces."""
    transport = CutOnce(start, sampler, seed)
    reply = resumable.generate(
        "http://127.0.0.1/v1/chat/completions",
        json={"model": servers.MODEL, "messages": question(task), "max_tokens": LIMIT},
        strategy=resumable.Auto(prefill=prefill),
        transport=transport,
        retry=no_wait(),
    )
    text, pause, error = "", None, None
    try:
        for piece in reply:
            text += piece
            if pause is None and len(text) > len("".join(start)):
                pause = sum(map(len, transport.generations[1:]))
    except resumable.StreamError as refusal:
        error = f"{type(refusal).__name__}: {refusal}"
    fault = None if error else task.fault(text)
    return {
        "task": task.name,
        "verdict": "error" if error else "wrong" if fault else "pass",
        "why": error or fault,
        "text": text,
        "steps": [recovery.detail or recovery.strategy.lower() for recovery in reply.recoveries],
        "generations": ["".join(pieces) for pieces in transport.generations],
        "pause": sum(map(len, transport.generations[1:])) if pause is None else pause,
    }


def row(name, passed, records):
    verdicts, pauses = Counter(r["verdict"] for r in records), sorted(r["pause"] for r in records)
    cells = (
        name,
        f"{sum(passed)} of {len(passed)}" if passed else "",
        *(verdicts[verdict] for verdict in ("pass", "error", "wrong")),
        f"{statistics.mean(len(record['generations']) - 1 for record in records):.1f}",
        f"{statistics.median_low(pauses)}, {pauses[len(pauses) * 9 // 10]}",
    )
    return f"| {' | '.join(map(str, cells))} |"


def measure(sampler, options, file):
    """Returns which uncut answers of each task passed, and the cuts' records."""
    sets = [SETS[options.set]] if options.set else SETS.values()
    counts = {task: options.uncut or count for chosen, count in sets for task in chosen}
    passed, answers, records = {}, {}, []
    with ThreadPoolExecutor(SLOTS) as pool:
        jobs = [(task, number) for task, count in counts.items() for number in range(count)]
        for (task, _), pieces in zip(jobs, pool.map(partial(uncut, sampler), jobs), strict=True):
            passed.setdefault(task.name, []).append(good := not task.fault("".join(pieces)))
            answers.setdefault(task.name, []).extend([pieces] * good)
        jobs = [
            (task, options.start + number)
            for number in range(options.cuts)
            for task in counts
            if answers[task.name]
        ]
        for record in pool.map(partial(cut, sampler, answers, prefill=options.prefill), jobs):
            records.append(record)
            print(json.dumps(record), file=file)
    return passed, records


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=WEIGHTS, default="360M")
    parser.add_argument("--set", choices=SETS)
    parser.add_argument("--cuts", type=int, default=16, help="for each task")
    parser.add_argument("--start", type=int, default=UNSEEN, help="the first cut's number")
    parser.add_argument("--uncut", type=int, help="answers for each task")
    parser.add_argument("--prefill", action="store_true", help="show the model's own rate of slips")
    parser.add_argument("--cache", type=Path, default=INSTALLED / "generations", help="a folder")
    parser.add_argument("--records", default=os.devnull, help="keep every text, as JSON lines")
    options = parser.parse_args()
    logging.getLogger("resumable").setLevel(logging.ERROR)
    model = servers.ollama(weights=WEIGHTS[options.model], slots=SLOTS)
    with model as server, open(options.records, "w", buffering=1) as file:
        passed, records = measure(Sampler(server, options.cache / options.model), options, file)
    print(HEADER)
    held_out = passed.keys() & {task.name for task in tasks.HELD_OUT}
    groups = {task: {task} for task in passed}
    groups |= {"Tuned on": passed.keys() - held_out, "Held out": held_out, "**All**": passed}
    for name, group in groups.items():
        if found := [record for record in records if record["task"] in group]:
            print(row(name, [good for task in group for good in passed[task]], found))
    if late := [record for record in records if record["late"]]:
        print(row("Of those, in the last fifth", [], late))
    verdicts = Counter(record["verdict"] for record in records)
    too_wrong = verdicts["wrong"] > MOST_WRONG * len(records)
    return too_wrong or verdicts["pass"] < LEAST_PASSED * len(records)


if __name__ == "__main__":
    sys.exit(main())
