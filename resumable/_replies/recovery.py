"""Takes the steps that `decide` returns, and keeps the process's memory of endpoints in step.

There are no rules here, only what they must not touch: the clock, that memory and the probes.
"""

from __future__ import annotations

import logging
from dataclasses import replace
from time import monotonic

from resumable._core.reader import Plan
from resumable._replies import decide, endpoints, keys, probes
from resumable._replies.endpoints import health
from resumable._replies.requests import send_as_asked
from resumable._replies.route import Route
from resumable._replies.state import ReplyState
from resumable._replies.steps import (
    Blame,
    ChangeBody,
    Failure,
    GiveUp,
    LeaveOut,
    Reattach,
    Regenerate,
    Resend,
    SendProbe,
    Situation,
)
from resumable.dialects._translation import portable
from resumable.dialects._usage import output_in
from resumable.errors import NotResumableError, StreamError, TransportError
from resumable.wire.messages import RESUME_ONLY, public_url

log = logging.getLogger("resumable")

Notice = tuple[StreamError, Plan]
"""A recovery that the loop did not ask for, and has yet to report."""


def situation(state: ReplyState) -> Situation:
    """The state as it is now, with what the process knows of its endpoints."""
    if state.has_fallbacks:
        if any_down := health.any_down():
            state.fallbacks_needed()
        routes = state.routes
        down = [any_down and health.is_down(keys.account_key(r)) for r in routes]
        guarded = state.setup.guards_fallbacks
        state.heard(
            down, vouched=guarded and bool(endpoints.accepted.get(keys.caller_key(routes[0])))
        )
    return state.situation(monotonic())


def at_start(state: ReplyState) -> Notice | None:
    """Begin at a fallback, if the first endpoint is down."""
    if not (state.has_fallbacks and health.any_down()):
        return None
    at = decide.first_endpoint(situation(state))
    while not _may_ask(state, at):
        at = decide.first_endpoint(situation(state))
    if at == 0:
        return None
    down = TransportError(f"{public_url(state.routes[0].request.url)} is down.", refused=True)
    state.begin(at, state.routes[at].request, None)
    return down, _described(Plan("Resend"), state, 0)


def after_failure(state: ReplyState, error: StreamError, transient: bool, ask: probes.Ask) -> Plan:
    """Prepare the request that follows any failure of a request or of its response, or raise."""
    grew, reply, failed_at = state.generation_failed(error), situation(state), state.at
    failure = Failure(error, decide.blame(reply, error, transient), grew)
    state.blamed(failure, reply.now)
    route = state.current.route
    if state.has_fallbacks and (sign := decide.sign_of_outage(reply, failure)):
        health.failed(keys.account_key(route), for_sure=sign == "sure", wait=error.retry_after)
    if state.setup.guards_fallbacks and getattr(error, "status_code", 0) in (401, 403):
        endpoints.accepted.set(keys.caller_key(route), None)
    return _described(_go_on(state, failure, ask), state, failed_at)


def from_checkpoint(state: ReplyState, ask: probes.Ask) -> Notice | None:
    """An earlier run sent the request, and did not read the reply to its end."""
    if state.current.feed.state.confirmed:
        state.replay(state.current.route.request.with_headers({RESUME_ONLY: "1"}))
        return None
    stopped = TransportError("The reply was stopped in an earlier run.")
    state.generation_failed(stopped)
    plan = _go_on(state, Failure(stopped, Blame.WEATHER, grew=True, by_id=False), ask)
    return None if state.current.is_replay else (stopped, _described(plan, state, 0))


def after_new_generation(state: ReplyState, why: str, *, from_start: bool) -> Notice:
    """The connection carries another generation. Read it as a restart, or raise a cut."""
    cut = TransportError(why)
    if not (from_start and decide.may_adopt(situation(state))):
        state.hung_up_on_another()
        raise cut
    state.generation_failed(cut)
    return cut, _described(Plan(state.adopt().strategy), state, state.at)


def after_output(state: ReplyState) -> None:
    """The current generation has given its first output, which shows that its endpoint works."""
    current, route = state.current, state.current.route
    if health.outages and health.answered(keys.account_key(route)):
        log.info("%s with %r answers again.", public_url(route.request.url), route.model)
    # Some vendors refuse a key under a 200, so only a model's output shows that it was accepted.
    accepted = current.parser.had_content or output_in(current.usage)
    if state.setup.guards_fallbacks and state.at == 0 and accepted:
        endpoints.accepted.set(keys.caller_key(route), True)
    state.hold_turn(None)


def _go_on(state: ReplyState, failure: Failure, ask: probes.Ask) -> Plan:
    while True:
        match decide.decide(situation(state), failure):
            case Resend(at, _) | Regenerate(at, _, _) if at != state.at and not _may_ask(state, at):
                pass
            case Resend(at, wait):
                if state.routes[at] is state.current.route:
                    return Plan("Resend", wait=wait)
                state.begin(at, state.routes[at].request, None)
                return Plan("Resend", public_url(state.routes[at].request.url), wait=wait)
            case ChangeBody(changes):
                _warn_of_dropped(changes - state.endpoints[state.at].changes, state.current.route)
                state.found_out(state.at, changes=changes)
                return Plan("Resend", "portable body", wait=None)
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
                prefill, probed = probes.prefill(there := state.endpoints[at], state.setup, ask)
                state.found_out(at, prefill=prefill, probes=there.probes + probed)
            case SendProbe(at, "space"):
                kept = probes.keeps_space(state.endpoints[at], state.setup, ask)
                state.found_out(at, keeps_space=kept)
            case LeaveOut(at):
                state.found_out(at, usable=False)
            case GiveUp(error, cause, out_of_steps):
                state.gave_up(out_of_steps=out_of_steps)
                if error is failure.error:
                    raise error
                raise error from cause or state.first_failure


def _may_ask(state: ReplyState, at: int) -> bool:
    """False if the choice must be made again, since another call has just taken the turn."""
    if not health.outages or state.endpoints[at].in_outage:
        return True
    turn = health.take_turn(keys.account_key(state.routes[at]))
    state.hold_turn(turn)
    return turn is not None


def _described(plan: Plan, state: ReplyState, failed_at: int) -> Plan:
    """The plan, with the endpoints that it leads from and to."""
    old, new = state.routes[failed_at], state.current.route
    return plan._replace(
        source=(public_url(old.request.url), old.model),
        target=(public_url(new.request.url), new.model),
        is_news=state.at != failed_at and health.is_news(keys.account_key(old)),
    )


def _warn_of_dropped(changes: portable.Changes, route: Route) -> None:
    for name in changes.intersection(portable.SAMPLING):
        url = public_url(route.request.url)
        log.warning("%s rejects a sampling field, so it is asked without %s.", url, name)
