"""Seeded cuts of one model server's replies."""

import itertools
import json
import random
import subprocess
import sys
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass

import requests

import resumable
from resumable.testing import Cut, End, FlakyProxy, Reset
from tests.benchmarks.models import oracle
from tests.benchmarks.models.prompts import PROMPTS
from tests.benchmarks.models.recorder import PATH
from tests.real.support.servers import MODEL

TOKENS = 32
SAMPLED = 0.8


@dataclass(frozen=True)
class Mode:
    name: str
    temperature: float
    strategy: resumable.Strategy | None = None
    read: bool = False
    gateway: bool = False


class Bench:
    def __init__(self, recorder, prompts=PROMPTS, tokens=TOKENS):
        self._recorder, self._tokens = recorder, tokens
        self._prompts = [(kind, text) for kind, texts in prompts.items() for text in texts]
        self._uncut = {}

    def run(self, mode, cuts, seed):
        """Yield a record of each cut. A reply that finished before its cut does not count."""
        dice = random.Random(seed)
        prompts = itertools.cycle(dice.sample(self._prompts, len(self._prompts)))
        url = self._recorder.url
        with _gateway(url) if mode.gateway else nullcontext(url) as base:
            while cuts:
                kind, prompt = next(prompts)
                fault = dice.choice((Cut, Reset, End))(events=dice.randint(2, self._tokens - 2))
                trial, chosen = self._cut(base, mode, prompt, fault)
                finished_at = trial.generations[0].finished_at
                if finished_at is None or finished_at > fault.events:
                    cuts -= 1
                    about = {"kind": kind, "prompt": prompt, "cut": repr(fault), "chosen": chosen}
                    yield about | self._judge(trial)

    def _cut(self, base, mode, prompt, fault):
        body = {
            "model": MODEL,
            "messages": [{"role": "user", "content": prompt}],
            "temperature": mode.temperature,
            "max_tokens": self._tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        text, error, partial = "", None, None
        with (
            FlakyProxy(base, [fault]) as proxy,
            resumable.generate(proxy.url + PATH, json=body, strategy=mode.strategy) as reply,
        ):
            try:
                for piece in [reply.read()] if mode.read else reply:
                    text += piece
            except resumable.StreamError as refusal:
                error, partial = f"{type(refusal).__name__}: {refusal}", refusal.partial
        chosen = [
            r.detail if r.strategy == "Continuation" else r.strategy for r in reply.recoveries
        ]
        generations = self._recorder.take()
        return oracle.Trial(generations, fault.events, mode.read, text, error, partial), chosen

    def _judge(self, trial):
        first = trial.generations[0]
        uncut, fault = self._whole(first.body), oracle.fault(trial)
        # A prefill draws its random numbers from the start again, so a seed does not repeat it.
        seeded = "seed" in first.body and trial.form != "prefill"
        repeatable = first.body["temperature"] == 0 or seeded
        compared = repeatable and not trial.error
        return {
            "verdict": "wrong" if fault else "refused" if trial.error else "recovered",
            "why": fault or trial.error,
            "before_cut": trial.before_cut,
            "text": trial.text,
            "uncut": uncut.text,
            "matches_uncut": oracle.matches_uncut(trial, uncut) if compared else None,
            "generations": [
                {"text": g.text, "finish": g.finish, "tokens": g.tokens} for g in trial.generations
            ],
            "tokens": sum(generation.tokens for generation in trial.generations),
            "cut_tokens": first.tokens if len(trial.generations) > 1 else self._direct(trial),
            "uncut_tokens": uncut.tokens,
        }

    def _direct(self, trial):
        """The tokens of the same cut with no gateway, where it stops the generation."""
        with (
            FlakyProxy(self._recorder.url, [Cut(events=trial.cut)]) as proxy,
            suppress(requests.exceptions.ChunkedEncodingError),
        ):
            requests.post(proxy.url + PATH, json=trial.generations[0].body, timeout=120)
        (generation,) = self._recorder.take()
        return generation.tokens

    def _whole(self, body):
        """The same request with no cut and no `resumable`, asked once."""
        key = json.dumps(body, sort_keys=True)
        if key not in self._uncut:
            requests.post(self._recorder.url + PATH, json=body, timeout=120).raise_for_status()
            (self._uncut[key],) = self._recorder.take()
        return self._uncut[key]


@contextmanager
def _gateway(upstream):
    command = [sys.executable, "-m", "resumable", "gateway", "--port=0", "--upstream", upstream]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()
