"""Seeded cuts of one model server's replies, which are sampled and read with no option set."""

import itertools
import random
import time
from dataclasses import dataclass, field

import resumable
from tests.benchmarks.models import oracle, prompts
from tests.benchmarks.models.recorder import PATH
from tests.real.support.servers import MODEL

TOKENS = 64
TEMPERATURE = 0.8
MAX_TRIES = 10
"""For each cut that is wanted. A reply may end before its cut, or not be of the kind asked for."""


@dataclass(frozen=True)
class Kind:
    name: str
    prompts: list[str]
    extra: dict = field(default_factory=dict)
    in_call: bool = False

    def place(self, dice):
        """A function that says whether the cut comes before this event."""
        if self.in_call:
            # Ollama sends a call in one event, so there the cut comes before the finish reason.
            events = dice.randint(1, 6)
            return lambda made, next_: (
                made.call_events >= events or (made.calls and next_.get("finish_reason"))
            )
        pieces = dice.randint(2, 20)
        return lambda made, next_: len(made.pieces) >= pieces


_JSON = {"type": "json_schema", "json_schema": {"name": "thing", "schema": prompts.SCHEMA}}
KINDS = [
    Kind("Plain text", prompts.TEXT),
    Kind("Tools offered", prompts.TEXT, {"tools": [prompts.WEATHER]}),
    Kind("Inside a tool call", prompts.CALLS, {"tools": [prompts.WEATHER]}, in_call=True),
    Kind("JSON schema", prompts.THINGS, {"response_format": _JSON}),
]


def run(recorder, kind, cuts, seed, deadline):
    """Yield a record of each cut. None is begun after the deadline."""
    dice = random.Random(seed)
    asked = itertools.cycle(dice.sample(kind.prompts, len(kind.prompts)))
    for prompt in itertools.islice(asked, cuts * MAX_TRIES):
        if (started := time.monotonic()) > deadline:
            return
        recorder.plan(kind.place(dice), dice.choice(("cut", "reset", "end")))
        trial, chosen = _read(recorder, kind, prompt)
        if not trial.generations[0].was_cut:
            continue
        fault = oracle.fault(trial)
        yield {
            "verdict": "wrong" if fault else "refused" if trial.error else "recovered",
            "why": fault or trial.error,
            "prompt": prompt,
            "chosen": chosen,
            "text": trial.text,
            "calls": trial.calls,
            "generations": [[g.text, g.finish, g.calls] for g in trial.generations],
            "seconds": round(time.monotonic() - started, 1),
        }
        if not (cuts := cuts - 1):
            return


def _read(recorder, kind, prompt):
    body = {"model": MODEL, "messages": [{"role": "user", "content": prompt}], **kind.extra}
    body |= {"temperature": TEMPERATURE, "max_tokens": TOKENS}
    text, error, partial = "", None, None
    with resumable.generate(recorder.url + PATH, json=body) as reply:
        try:
            for piece in reply:
                text += piece
        except resumable.StreamError as refusal:
            error, partial = f"{type(refusal).__name__}: {refusal}", refusal.partial
    chosen = [recovery.detail or recovery.strategy.lower() for recovery in reply.recoveries]
    calls = [[call.name, call.arguments] for call in reply.tool_calls]
    return oracle.Trial(recorder.take(), text, calls, error, partial), chosen
