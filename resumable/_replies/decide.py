"""All the rules for a reply that has failed. Nothing here has a clock, a socket or a side effect.

There are three questions, and the first row that fits answers each:

    blame     Whose fault is it? The state records the answer.
    _where    Which endpoint is next, and after what wait?
    _what     What is that endpoint asked for? The strategy chooses, within the budget.
"""

from __future__ import annotations

import copy
import re
from typing import Any, Literal, TypeVar

from resumable import errors
from resumable._core.clock import StalledError
from resumable._replies.fallbacks import Fallback
from resumable._replies.route import Route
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
    Standing,
    Step,
    Wait,
)
from resumable.dialects._translation import portable
from resumable.dialects.base import Prefill
from resumable.dialects.openai_chat import OpenAIChat
from resumable.errors import (
    Advice,
    ContentTypeError,
    DivergedError,
    ExpiredError,
    HTTPStatusError,
    NotResumableError,
    ProviderError,
    RetriesExhaustedError,
    StreamError,
    TransportError,
)
from resumable.strategies._requests import own_request
from resumable.strategies.base import Draft, Regeneration, Resume
from resumable.wire._status import is_invalid_request, is_spent_quota

STEPS_BEFORE_MOVING = 2
MAX_REJECTED = 16
"""A rejected request is no generation, so the budget does not bound those."""
SILENCE_SECONDS = 1.0
"""A plain call that has lasted so long may have met a proxy's limit on idle connections."""

_IDLE = (408, 502, 504, 524)
_INVALID = (400, 422)
_REFUSALS = (HTTPStatusError, ProviderError, ContentTypeError)
_OF_THE_STEP = (
    Blame.STEP,
    Blame.IGNORED_LIMIT,
    Blame.LOWERED_LIMIT,
    Blame.PINNED_MODEL,
    Blame.LOST_COPY,
    Blame.FORM,
)

_Answer = TypeVar("_Answer")


class LimitSpentError(DivergedError):
    """The model started over, and so ran into a token limit that was lowered for a continuation."""


class LimitIgnoredError(DivergedError):
    """A fallback has begun a generation that would not keep to the token limit."""


class NeverRanError(TransportError):
    """The reply was empty, and counted not even its prompt."""


def blame(reply: Situation, error: StreamError, transient: bool) -> Blame:
    """`transient` is the retry policy's view of the error."""
    failed, here = reply.generation, reply.here
    status = error.status_code if isinstance(error, HTTPStatusError) else 0
    changed = bool(failed.step and failed.step.changes_request)
    # A 200 whose stream begins with the error is a rejection too.
    invalid = changed and not failed.had_output and is_invalid_request(error)
    rejections = sum(isinstance(tried.error, HTTPStatusError) for tried in here.tried)

    if reply.setup.plain and (found := _blame_form(reply, status, error)):
        return found
    if transient or (isinstance(error, ExpiredError) and _may_poll(reply)):
        return Blame.WEATHER
    if isinstance(error, ExpiredError):
        replaceable = reply.setup.strategy.can_regenerate(reply.endpoints[0].route.traits)
        lost = failed.is_replay and not failed.reads_job and replaceable
        return Blame.LOST_COPY if lost else Blame.REQUEST
    if isinstance(error, LimitIgnoredError):
        return Blame.IGNORED_LIMIT
    if isinstance(error, LimitSpentError) and not here.keep_limit:
        return Blame.LOWERED_LIMIT
    if status in _INVALID and _other_changes(reply, error):
        return Blame.BODY
    if changed and not failed.opened and _is_about_the_pin(reply, status, error):
        return Blame.PINNED_MODEL
    if invalid and rejections + 1 < MAX_REJECTED:
        return Blame.STEP
    if failed.step and failed.unproven and isinstance(error, DivergedError):
        return Blame.STEP
    # A spare with a wrong URL, key or model must not end what another could finish.
    if reply.at > 0 and isinstance(error, _REFUSALS):
        return Blame.ENDPOINT
    if status >= 500 or error.transient or isinstance(error, TransportError):
        return Blame.ENDPOINT
    gone = is_spent_quota(error) or _lacks_the_model(reply, error)
    return Blame.ENDPOINT if gone else Blame.REQUEST


def sign_of_outage(reply: Situation, failure: Failure) -> Literal["sure", "one"] | None:
    """What a failure says to other calls about its endpoint."""
    error = failure.error
    if reply.generation.had_output or failure.blame not in (Blame.WEATHER, Blame.ENDPOINT):
        return None
    if failure.stalled or is_spent_quota(error):
        return "sure"
    broken = isinstance(error, TransportError) or getattr(error, "status_code", 0) >= 500
    return "one" if broken or error.transient or _lacks_the_model(reply, error) else None


def first_endpoint(reply: Situation) -> int:
    """Where a reply begins."""
    return (_ready(reply, _others(reply, 0)) or [0])[0] if reply.here.in_outage else 0


def decide(reply: Situation, failure: Failure) -> Step:
    """The next step. `reply` already has what `blame` found."""
    error = failure.error
    stalled = failure.stalled and not failure.grew
    # A job's result outlives its events, and a resumed stream that has stalled for good.
    if (stalled or isinstance(error, ExpiredError)) and _may_poll(reply):
        return Reattach("poll")
    if failure.blame is Blame.BODY and (changes := _other_changes(reply, error)):
        return ChangeBody(changes)
    try:
        # A stall gets one free resume, which may find the stream well on another connection.
        if failure.stalled and reply.here.stalls_in_a_row == 1 and _ways_back(reply, failure):
            step = _what(reply, failure, reply.at, "as_failed")
            if isinstance(step, Reattach):
                return step
        where = _where(reply, failure)
        return _what(reply, failure, *where) if where else GiveUp(error)
    except _UnaskedError as unasked:
        return unasked.probe


def may_adopt(reply: Situation) -> bool:
    """Whether a generation that a server began unasked may be read as a restart."""
    step, traits = reply.generation.step, reply.here.route.traits
    readable = not ((step and step.changes_request) or traits.side_effects)
    return readable and reply.can_splice and not reply.over_budget


def has_way_on(reply: Situation, *, only_exactly: bool) -> bool:
    """Whether the current generation could be recovered, if it were cut.

    `only_exactly` says that what has been released by then cannot be continued, only repeated.
    """
    if reply.generation.has_job or reply.generation.held_by_relay:
        return True
    traits = reply.here.route.traits
    may_run_again = reply.setup.strategy.can_regenerate(traits) and not reply.over_budget
    return may_run_again and (traits.deterministic or not only_exactly)


def has_ready_fallback(reply: Situation) -> bool:
    """Whether the reply could go on at once at another endpoint."""
    if reply.waiting:
        return any(not _bar_to_moving(reply, 0, spare) for spare in reply.waiting)
    return any(not reply.endpoints[n].down for n in _ready(reply, _others(reply, reply.at)))


def left_out(reply: Situation) -> dict[int, str]:
    """The fallbacks that the reply may not move to, each with the reason."""
    bars = [_bar_to_moving(reply, reply.at, endpoint.route) for endpoint in reply.endpoints]
    return {n: bar for n, bar in enumerate(bars) if bar and n not in (0, reply.at)}


def _where(reply: Situation, failure: Failure) -> tuple[int, Wait] | None:
    """The endpoint to ask next and the wait before that, or `None` if the error is final."""
    at, here, others = reply.at, reply.here, _others(reply, reply.at)

    if failure.blame is Blame.REQUEST or not (here.usable or others):
        return None
    if failure.blame in _OF_THE_STEP and here.usable:
        # One stubborn model must not use up the generations that the others would need.
        fresh = [n for n in others if not _has_failed(reply.endpoints[n])]
        if fresh and len(here.tried) >= STEPS_BEFORE_MOVING:
            return fresh[0], reply.wait(fresh[0]) or "as_failed"
        return at, "as_failed"
    # A 401 that is tried again with fresh headers says nothing against its endpoint.
    stays = here.usable and ((failure.grew and not failure.stalled) or not failure.error.transient)
    unasked = [n for n in others if not reply.endpoints[n].last_failure]
    if not stays and (ready := _ready(reply, [n for n in others if n > at or n in unasked])):
        return ready[0], None
    if not stays and (down := [n for n in unasked if not reply.wait(n)]):
        return down[0], None  # Other calls found it down, but no other is left.
    if _is_left_to_the_client(reply):
        return None
    if stays or not others:
        return at, "as_failed"
    soonest = min(sorted([*others, *[at] * here.usable]), key=reply.wait)
    return soonest, reply.wait(soonest)


def _what(reply: Situation, failure: Failure, at: int, wait: Wait) -> Step:
    """What to ask this endpoint for."""
    failed, error = reply.generation, failure.error
    goes_on = at == reply.at and failure.blame not in _OF_THE_STEP
    ways = _ways_back(reply, failure) if goes_on else ()

    if not reply.ran or (goes_on and not failed.sent):
        return Resend(at, wait)
    if ways and failed.polls:
        return Reattach("poll", wait)
    try:
        choice = reply.setup.strategy.recover(_draft(reply, at, error, ways))
    except NotResumableError as refusal:
        return _after_refusal(reply, at, error, refusal)
    if isinstance(choice, Regeneration):
        return _bar_to_regenerating(reply, at, error) or Regenerate(at, choice, wait)
    if choice not in ways:
        return GiveUp(NotResumableError(f"The reply cannot be resumed by {choice.by}."), error)
    return Reattach(choice.by, wait)


def _is_left_to_the_client(reply: Situation) -> bool:
    """Until a stream opens, another client's own retries start the next round.

    But those would meet the same stall limit each time, which is not one that the caller chose.
    """
    if not reply.setup.forwards or any(endpoint.opened for endpoint in reply.endpoints):
        return False
    cut_by_us = any(isinstance(each.last_failure, StalledError) for each in reply.endpoints)
    return not cut_by_us or bool(reply.setup.progress_timeout)


def _ways_back(reply: Situation, failure: Failure) -> tuple[Resume, ...]:
    """The ways into the same generation."""
    failed = reply.generation
    # An error inside the stream says that the generation itself has failed.
    if isinstance(failure.error, ProviderError) or failed.ended:
        return ()
    by_id = failure.by_id and reply.here.ids_work and not failed.reads_job
    return (Resume("id"),) * by_id + (Resume("job"),) * failed.has_job


def _others(reply: Situation, but: int) -> list[int]:
    """The endpoints that the reply may move to from this one, in the caller's order."""
    usable = (n for n, other in enumerate(reply.endpoints) if other.usable and n != but)
    return [n for n in usable if not _bar_to_moving(reply, but, reply.endpoints[n].route)]


def _bar_to_moving(reply: Situation, source: int, target: Route | Fallback) -> str:
    setup, traits = reply.setup, reply.endpoints[source].route.traits
    if reply.generation.sent and not setup.strategy.can_regenerate(traits):
        return "the request may have run, and must not run twice"
    if reply.generation.sent and reply.over_budget:
        return "no more generations may be asked for"
    stranger = setup.guards_fallbacks and not (reply.vouched or reply.endpoints[0].opened)
    if stranger and target.has_credentials:
        return "it has a key, and the upstream has not accepted this caller"
    return ""


def _ready(reply: Situation, among: list[int]) -> list[int]:
    return [n for n in among if not (reply.wait(n) or reply.endpoints[n].in_outage)]


def _has_failed(endpoint: Standing) -> bool:
    return bool(endpoint.tried) or endpoint.down or endpoint.in_outage


def _lacks_the_model(reply: Situation, error: StreamError) -> bool:
    """Whether a 404 is for a model that was retired, and not for a wrong path."""
    if not (isinstance(error, HTTPStatusError) and error.status_code == 404):
        return False
    model = re.escape(reply.here.route.model) or "(?!)"
    names = rf"(?<![\w-]){model}(?![\w-])|(model|deployment).?not.?found"
    return bool(re.search(names, error.body, re.IGNORECASE))


def _blame_form(reply: Situation, status: int, error: StreamError) -> Blame | None:
    """Whether a plain call may fare better at this endpoint in its other form."""
    here, route = reply.here, reply.here.route
    if not route.plain:
        if status not in _INVALID or here.opened or is_spent_quota(error):
            return None
        return Blame.ENDPOINT if here.changed_form else Blame.FORM
    closed = isinstance(error, TransportError) and not (error.timed_out or error.refused)
    silent = (closed or status in _IDLE) and reply.generation.seconds >= SILENCE_SECONDS
    may_repeat = error.transient and reply.setup.strategy.can_regenerate(route.traits)
    return (
        Blame.FORM if silent and may_repeat and route.can_fold and not here.changed_form else None
    )


def _other_changes(reply: Situation, error: StreamError) -> portable.Changes | None:
    """What to change in the bodies for a chat fallback that has rejected all of them so far."""
    here, text = reply.here, getattr(error, "body", "")
    is_chat_fallback = reply.at > 0 and isinstance(here.route.dialect, OpenAIChat)
    if not is_chat_fallback or here.opened or reply.generation.sent:
        return None
    return portable.after_rejection(reply.generation.request.json(), here.changes, text)


def _may_poll(reply: Situation) -> bool:
    return reply.generation.reads_job and not reply.generation.polls


def _is_about_the_pin(reply: Situation, status: int, error: StreamError) -> bool:
    """A stream may name its model in a way that no request can, as a deployment's does."""
    if not reply.here.may_pin or status not in (*_INVALID, 403, 404):
        return False
    step, pinned = reply.generation.step, reply.generation.request.json().get("model")
    # A prefill is the likelier reason for a 400 that does not name the model.
    named = status not in _INVALID or str(pinned) in getattr(error, "body", "")
    prefilled = step and step.form == "prefill"
    return pinned != reply.here.route.body.get("model") and (named or not prefilled)


def _after_refusal(reply: Situation, at: int, error: StreamError, refusal: StreamError) -> Step:
    """The strategy has no step at this endpoint."""
    endpoint = reply.endpoints[at]
    if at == reply.at and not (endpoint.tried or endpoint.failed_before):
        return GiveUp(refusal, error)
    return LeaveOut(at) if _others(reply, at) else _out_of_steps(reply, error, refusal)


def _bar_to_regenerating(reply: Situation, at: int, error: StreamError) -> GiveUp | None:
    """The limits that no strategy may pass."""
    if reply.over_budget:
        exhausted = RetriesExhaustedError(
            f"Gave up after {reply.over_budget}, each of which may be billed. "
            f"The last failure: {error.problem}"
        ).advise(Advice("more are worth their cost", "max_generations=N"))
        if error.transient or not reply.endpoints[at].tried:
            return GiveUp(exhausted, error)
        return _out_of_steps(reply, error, exhausted)
    if not reply.can_splice:
        problem = (
            f"The {reply.endpoints[at].route.dialect.name} dialect has no splicer, so the events "
            "of a new generation could not be joined to those that were delivered."
        )
        return GiveUp(NotResumableError(problem), error)
    return None


def _out_of_steps(reply: Situation, error: StreamError, reason: StreamError) -> GiveUp:
    """The last step's failure, with a list of all that was tried."""
    tried = [step for endpoint in reply.endpoints for step in endpoint.tried]
    last = tried[-1].error if tried else reason
    final = copy.copy(last) if type(last) in vars(errors).values() else DivergedError()
    steps = f" Tried: {', '.join(map(str, tried))}." if tried else ""
    final.restate(f"{last.problem}{steps}").advise(*reason.advice)
    return GiveUp(final, out_of_steps=bool(tried) and not error.transient)


class _UnaskedError(Exception):
    """The strategy wants to know what only a probe can tell."""

    def __init__(self, probe: SendProbe) -> None:
        self.probe = probe


def _draft(reply: Situation, at: int, error: StreamError, ways: tuple[Resume, ...]) -> Draft:
    """The reply as a strategy sees it."""
    endpoint, delivery = reply.endpoints[at], reply.delivery
    route, server = endpoint.route, endpoint.server

    def answer(known: _Answer | None, about: Any, unknown: _Answer) -> _Answer:
        if reply.over_budget or not reply.can_splice:  # No step could follow the probe.
            return unknown
        if known is None:
            raise _UnaskedError(SendProbe(at, about))
        return known

    return Draft(
        request=own_request(route.request),
        dialect=route.dialect,
        traits=route.traits,
        server=server if endpoint.may_pin else server._replace(model=""),
        error=error,
        text=delivery.text,
        tokens=delivery.tokens,
        released=delivery.released,
        continuable=delivery.continuable,
        calling=delivery.calling,
        same_model=route.model == delivery.model,
        keep_limit=endpoint.keep_limit,
        can_resume=ways,
        tried=endpoint.tried,
        prefill_support=lambda: answer(endpoint.prefill, "prefill", Prefill.UNKNOWN),
        keeps_space=lambda: answer(endpoint.keeps_space, "space", False),
        failed_before=endpoint.failed_before,
    )
