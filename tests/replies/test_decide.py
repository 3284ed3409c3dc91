"""The rules after a failure, as a table. There is no server here."""

import json
from dataclasses import replace

import pytest

import resumable
from resumable._replies.decide import LimitSpentError, blame, decide
from resumable._replies.route import Route, Setup
from resumable._replies.steps import (
    Blame,
    Delivery,
    FailedGeneration,
    Failure,
    GiveUp,
    Regenerate,
    Situation,
    Standing,
)
from resumable.dialects import choose
from resumable.dialects.base import ANSWER, Prefill, Server
from resumable.errors import DivergedError, ExpiredError, TransportError
from resumable.strategies import seams
from resumable.strategies.base import Regeneration, Tried
from resumable.wire._status import provider_error, status_error
from resumable.wire.messages import Head, Headers, Request
from tests.replies.support import HOSTED, MESSAGES, START

TEXT = Delivery(START, 8, frozenset({ANSWER}), continuable=True, model="m")
SETUP = Setup(resumable.Auto())
CUT, STALL = TransportError("Cut."), TransportError("Stalled.", timed_out=True)
DIVERGED = DivergedError("Other words.")


def endpoint(body=(), *, key=False, **found):
    data = json.dumps({"model": "m", "messages": MESSAGES, **dict(body)}).encode()
    request = Request("POST", "http://127.0.0.1/v1/chat/completions", body=data)
    route = Route(request, choose(request.url, None), has_credentials=key)
    return Standing(route, Server(), **{"prefill": Prefill.NEVER, **found})


def status(code, error="No."):
    head = Head(code, Headers(), endpoint().route.request)
    return status_error(head, json.dumps({"error": error}))


def asked(form, model="m"):
    """A generation that was asked for in this form."""
    request = endpoint({"model": model}).route.request
    return {"request": request, "step": Regeneration("Continuation", request, seams.exact, form)}


def situation(*endpoints, at=0, delivery=TEXT, setup=(), failed=(), **rest):
    endpoints = endpoints or (endpoint(),)
    generation = FailedGeneration(**{"request": endpoints[at].route.request, **dict(failed)})
    return Situation(replace(SETUP, **dict(setup)), endpoints, at, generation, delivery, **rest)


def two(**options):
    return situation(endpoint(), endpoint(), **options)


REJECTED = {"sent": False, "opened": False}
BLAMES = {
    "a cut": (situation(), CUT, Blame.WEATHER),
    "a 503": (situation(), status(503), Blame.WEATHER),
    "a 400": (two(), status(400), Blame.REQUEST),
    "a 401": (two(), status(401), Blame.REQUEST),
    "a fallback's 401": (two(at=1), status(401), Blame.ENDPOINT),
    "a retired model": (two(), status(404, "No model m."), Blame.ENDPOINT),
    "a wrong path": (two(), status(404, "No such method."), Blame.REQUEST),
    "a 501": (two(), status(501), Blame.ENDPOINT),
    "spent quota": (two(), status(429, {"type": "insufficient_quota"}), Blame.ENDPOINT),
    "a bad certificate": (two(), TransportError("Bad.", transient=False), Blame.ENDPOINT),
    "a rejected prefill": (situation(failed=asked("prefill") | REJECTED), status(400), Blame.STEP),
    "a rejected pin": (
        situation(failed=asked("prompt", "m-1") | REJECTED),
        status(404),
        Blame.PINNED_MODEL,
    ),
    "no seam": (situation(failed=asked("prompt") | {"unproven": True}), DIVERGED, Blame.STEP),
    "a fault after the seam": (situation(failed=asked("prompt")), DIVERGED, Blame.REQUEST),
    "a spent limit": (situation(failed=asked("prompt")), LimitSpentError(), Blame.LOWERED_LIMIT),
    "a relay that forgot": (situation(failed={"is_replay": True}), ExpiredError(), Blame.LOST_COPY),
    "an expired id": (situation(), ExpiredError(), Blame.REQUEST),
}


@pytest.mark.parametrize("name", BLAMES)
def test_blame(name):
    reply, error, expected = BLAMES[name]
    assert blame(reply, error, error.transient) is expected


def weather(error=CUT, **facts):
    return Failure(error, Blame.WEATHER, **{"by_id": False, **facts})


GREW, BAD_STEP = weather(grew=True), Failure(DIVERGED, Blame.STEP)
TWO_FAILED = (Tried("Restart", "", DIVERGED), Tried("Continuation", "prompt", DIVERGED))
RESTART_ONLY = {"strategy": resumable.Restart()}
STEPS = {
    "free before billed": (situation(), weather(by_id=True), "Reattach id as_failed"),
    "a job": (situation(failed={"has_job": True}), GREW, "Reattach job as_failed"),
    "a stalled job": (
        situation(failed={"reads_job": True}),
        weather(STALL),
        "Reattach poll as_failed",
    ),
    "a generation that failed is not resumed": (
        situation(),
        weather(provider_error({"type": "server_error"}), by_id=True),
        "prompt at 0 as_failed",
    ),
    "nothing ran": (situation(failed=REJECTED, ran=False), weather(), "Resend 0 as_failed"),
    "nothing delivered": (situation(delivery=Delivery()), weather(), "Replace at 0 as_failed"),
    "no sampling": (situation(endpoint({"temperature": 0})), GREW, "Restart at 0 as_failed"),
    "an unknown prefill": (situation(endpoint(prefill=None)), GREW, "SendProbe 0 prefill"),
    "a proven one": (situation(endpoint(prefill=Prefill.HONOURED)), GREW, "prefill at 0 as_failed"),
    "one that failed in an earlier run": (
        situation(endpoint(prefill=Prefill.HONOURED, failed_before=("", "prefill"))),
        GREW,
        "prompt at 0 as_failed",
    ),
    "no probe past the budget": (
        situation(endpoint(prefill=None), over_budget="3"),
        GREW,
        "RetriesExhaustedError",
    ),
    "no splicer": (situation(can_splice=False), GREW, "NotResumableError"),
    "it grew, so it stays": (two(), GREW, "prompt at 0 as_failed"),
    "it added nothing, so it moves": (two(), weather(), "prompt at 1 None"),
    "a stall moves though it grew": (two(), weather(STALL, grew=True), "prompt at 1 None"),
    "after one free resume": (
        situation(endpoint(stalls_in_a_row=1), endpoint()),
        weather(STALL, by_id=True),
        "Reattach id as_failed",
    ),
    "and no second": (
        situation(endpoint(stalls_in_a_row=2), endpoint()),
        weather(STALL, by_id=True),
        "prompt at 1 None",
    ),
    "past one that is down": (
        situation(endpoint(), endpoint(in_outage=True), endpoint()),
        weather(),
        "prompt at 2 None",
    ),
    "to it if no other is left": (
        situation(endpoint(in_outage=True), endpoint(), at=1),
        weather(),
        "prompt at 0 None",
    ),
    "before the first token": (two(failed=REJECTED, ran=False), weather(), "Resend 1 None"),
    "past one that asked for a wait": (
        situation(endpoint(), endpoint(not_before=9), endpoint()),
        weather(),
        "prompt at 2 None",
    ),
    "a new round": (
        situation(endpoint(last_failure=CUT), endpoint(), at=1),
        weather(),
        "prompt at 0 0.0",
    ),
    "a new round at the soonest": (
        situation(endpoint(not_before=9), endpoint(not_before=4), at=1),
        weather(),
        "prompt at 1 4.0",
    ),
    "another client starts the new round": (
        situation(endpoint(last_failure=CUT), endpoint(), at=1, setup={"forwards": True}),
        weather(),
        "TransportError",
    ),
    "one step failed": (
        situation(endpoint(tried=TWO_FAILED[:1]), endpoint()),
        BAD_STEP,
        "prompt at 0 as_failed",
    ),
    "two steps failed": (
        situation(endpoint(tried=TWO_FAILED), endpoint()),
        BAD_STEP,
        "prompt at 1 as_failed",
    ),
    "no step is left here": (
        situation(endpoint(tried=TWO_FAILED[:1]), endpoint(), setup=RESTART_ONLY),
        BAD_STEP,
        "LeaveOut 0",
    ),
    "or anywhere": (
        situation(endpoint(tried=TWO_FAILED[:1]), setup=RESTART_ONLY),
        BAD_STEP,
        "DivergedError",
    ),
    "an endpoint's own fault": (
        situation(endpoint(usable=False), endpoint()),
        Failure(status(501), Blame.ENDPOINT),
        "prompt at 1 None",
    ),
    "with no other": (
        situation(endpoint(usable=False)),
        Failure(status(501), Blame.ENDPOINT),
        "HTTPStatusError",
    ),
    "the request's fault": (two(), Failure(status(400), Blame.REQUEST), "HTTPStatusError"),
    "a side effect that may have run": (
        situation(endpoint(HOSTED), endpoint(HOSTED)),
        weather(),
        "NotResumableError",
    ),
    "one that cannot have": (
        situation(endpoint(HOSTED), endpoint(HOSTED), failed=REJECTED, ran=False),
        weather(),
        "Resend 1 None",
    ),
    "a stranger at a gateway": (
        situation(
            *(endpoint(), endpoint(key=True), endpoint()),
            setup={"guards_fallbacks": True},
        ),
        weather(),
        "prompt at 2 None",
    ),
}


def in_words(step):
    if isinstance(step, GiveUp):
        return type(step.error).__name__
    if isinstance(step, Regenerate):
        return f"{step.how.form or step.how.strategy} at {step.at} {step.wait}"
    return " ".join([type(step).__name__, *map(str, step)])


@pytest.mark.parametrize("name", STEPS)
def test_step(name):
    reply, failure, expected = STEPS[name]
    assert in_words(decide(reply, failure)) == expected
