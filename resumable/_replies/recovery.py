"""Takes the steps that `decide` returns. There are no rules here, only the clock and the probes."""

from __future__ import annotations

import time
from dataclasses import replace

from resumable._core.reader import Plan
from resumable._replies import decide, probes
from resumable._replies.requests import send_as_asked
from resumable._replies.state import ReplyState
from resumable._replies.steps import (
    Blame,
    Failure,
    GiveUp,
    LeaveOut,
    Reattach,
    Regenerate,
    Resend,
    SendProbe,
)
from resumable.errors import NotResumableError, StreamError, TransportError
from resumable.wire.messages import RESUME_ONLY, public_url

Notice = tuple[StreamError, Plan]
"""A recovery that the loop did not ask for, and has yet to report."""


def after_failure(state: ReplyState, error: StreamError, transient: bool, ask: probes.Ask) -> Plan:
    """Prepare the request that follows any failure of a request or of its response, or raise."""
    grew, now = state.generation_failed(error), time.monotonic()
    failure = Failure(error, decide.blame(state.situation(now), error, transient), grew)
    state.blamed(failure, now)
    return _go_on(state, failure, ask)


def from_checkpoint(state: ReplyState, ask: probes.Ask) -> Notice | None:
    """An earlier run sent the request, and did not read the reply to its end."""
    if state.current.feed.state.confirmed:
        state.replay(state.current.route.request.with_headers({RESUME_ONLY: "1"}))
        return None
    stopped = TransportError("The reply was stopped in an earlier run.")
    state.generation_failed(stopped)
    plan = _go_on(state, Failure(stopped, Blame.WEATHER, grew=True, by_id=False), ask)
    return None if state.current.is_replay else (stopped, plan)


def after_new_generation(state: ReplyState, why: str, *, from_start: bool) -> Notice:
    """The connection carries another generation. Read it as a restart, or raise a cut."""
    cut = TransportError(why)
    if not (from_start and decide.may_adopt(state.situation(time.monotonic()))):
        state.hung_up_on_another()
        raise cut
    state.generation_failed(cut)
    return cut, Plan(state.adopt().strategy)


def _go_on(state: ReplyState, failure: Failure, ask: probes.Ask) -> Plan:
    while True:
        match decide.decide(state.situation(time.monotonic()), failure):
            case Resend(at, wait):
                if at == state.at:
                    return Plan("Resend", wait=wait)
                state.begin(at, state.routes[at].request, None)
                return Plan("Resend", public_url(state.routes[at].request.url), wait=wait)
            case Regenerate(at, how, wait):
                state.begin(at, send_as_asked(how.request, state.routes[at]), how)
                return Plan(how.strategy, how.form, splices=how.continues, wait=wait)
            case Reattach("id", wait):
                try:
                    return state.current.resume_by_id(failure.error)._replace(wait=wait)
                except NotResumableError:
                    failure = replace(failure, by_id=False)
            case Reattach("job", wait):
                return Plan("Cursor", state.resume_job(), wait=wait)
            case Reattach("poll", wait):
                state.current.poll_job()
                return Plan("Cursor", "polling", wait=wait)
            case SendProbe(at, "prefill"):
                state.prefill_probed(at, *probes.prefill(state.endpoints[at], state.setup, ask))
            case SendProbe(at, "space"):
                state.space_probed(at, probes.keeps_space(state.endpoints[at], state.setup, ask))
            case LeaveOut(at):
                state.ran_out_of_steps(at)
            case GiveUp(error, cause, out_of_steps):
                state.gave_up(out_of_steps=out_of_steps)
                if error is failure.error:
                    raise error
                raise error from cause or state.first_failure
