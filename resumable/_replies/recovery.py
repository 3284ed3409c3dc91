"""The way back into a reply after a failure.

The strategy chooses each step. This module decides what the failure says about the last step and
its endpoint, picks the endpoint to ask next, and keeps the rules that no strategy may break: the
budget of generations, and that credentials stay with their origin.
"""

from __future__ import annotations

import copy
import time

from resumable import errors
from resumable._core.reader import Plan
from resumable._replies import known
from resumable._replies.ending import LimitSpentError
from resumable._replies.generations import Generations
from resumable._replies.jobs import Poll
from resumable._replies.requests import as_probe, send_as_asked
from resumable._replies.setup import Route
from resumable.dialects.base import ANSWER, Dialect, Prefill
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
from resumable.strategies.base import Draft, Regeneration, Resume, Tried
from resumable.wire._status import is_spent_quota
from resumable.wire.messages import RESUME_ONLY, Request, public_url

Notice = tuple[StreamError, Plan]
"""A recovery that the loop did not ask for, and has yet to report."""

STEPS_BEFORE_MOVING = 2
MAX_REJECTED = 16
_CHARS_PER_TOKEN = 8
"""More than a token has on average, so that a limit is never lowered too far."""
_INVALID = (400, 422)
_REFUSALS = (HTTPStatusError, ProviderError, ContentTypeError)
_POLLING = Plan("Cursor", "polling")


class Recoverer:
    """Each public method prepares the reply's next request, or raises."""

    def __init__(self, generations: Generations) -> None:
        self._generations = generations
        self.refused = False
        """Every way to go on has failed, so a rerun would only pay to fail again."""
        self.first_failure: StreamError | None = None
        """The first since the reply last grew."""
        self.opened: set[Route] = set()
        """The endpoints that have accepted the request."""
        self._reach = 0

    def after_failure(self, error: StreamError, transient: bool, ask: known.Ask) -> Plan:
        """Plan what follows any failure of a request or of its response."""
        failed = self._generations.current.route
        plan = self._choose(error, transient, ask)
        route = self._generations.current.route
        # However the reply came to another endpoint, that one's own wait holds.
        return plan._replace(wait=route.wait) if route is not failed and route.wait else plan

    def _choose(self, error: StreamError, transient: bool, ask: known.Ask) -> Plan:
        generations, current = self._generations, self._generations.current
        route, grew = current.route, self._note(error)
        route.not_before = time.monotonic() + (error.retry_after or 0)
        route.down = transient and not grew
        stalled = isinstance(error, TransportError) and error.timed_out and not grew
        if (stalled or isinstance(error, ExpiredError)) and current.job and not current.poll:
            # A job's result outlives its events, and a resumed stream that has stalled for good.
            current.poll, current.subscription.next = Poll(current.job), current.job.poll()
            return _POLLING
        if not transient:
            if self._blame_step(error):
                # One stubborn model must not use up the generations that the others would need.
                untried = [r for r in self._others(route) if not (r.tried or r.down)]
                route = untried[0] if untried and len(route.tried) >= STEPS_BEFORE_MOVING else route
                return self._step(route, error, ask, same_generation=False)
            # A spare with a wrong URL, key or model must not end what another could finish.
            unfit = self._index(route) > 0 and isinstance(error, _REFUSALS)
            if not ((unfit or _blames_endpoint(error)) and self._others(route)):
                raise error
            route.usable = False
        # A 401 that is tried again with fresh headers says nothing against its endpoint.
        others = [] if route.usable and (grew or not error.transient) else self._others(route)
        later = [other for other in others if self._index(other) > self._index(route)]
        if ready := [other for other in later if not other.wait]:
            return self._step(ready[0], error, ask, same_generation=False)._replace(wait=None)
        if generations.setup.forwards and not self.opened:
            raise error  # The other client's own retries start the next round.
        if not others:
            return self._step(route, error, ask, same_generation=True)
        first = _soonest([r for r in generations.routes if r.usable and r in (route, *others)])
        plan = self._step(first, error, ask, same_generation=first is route)
        return plan._replace(wait=first.wait)

    def from_checkpoint(self, ask: known.Ask) -> Notice | None:
        """An earlier run sent the request, and did not read the reply to its end."""
        current = self._generations.current
        if current.subscription.state.confirmed:
            self._generations.replay(current.route.request.with_headers({RESUME_ONLY: "1"}))
            return None
        stopped = TransportError("The reply was stopped in an earlier run.")
        self._note(stopped)
        plan = self._step(current.route, stopped, ask, same_generation=True, by_id=False)
        return None if self._generations.current.is_replay else (stopped, plan)

    def after_new_generation(self, why: str, *, from_start: bool) -> Notice:
        """The connection carries another generation. Read it as a restart, or raise a cut."""
        generations, cut = self._generations, TransportError(why)
        current = generations.current
        readable = from_start and not (current.form or current.route.traits.side_effects)
        if not readable or generations.over_budget() or self._cannot_splice():
            current.parser.ended = True  # So it is neither resumed nor taken for finished.
            generations.count_unread()
            raise cut
        self._note(cut)
        return cut, Plan(generations.adopt().strategy)

    def _note(self, error: StreamError) -> bool:
        """Record a failure, and say whether the reply had grown since the one before."""
        generations = self._generations
        generations.note_failure()
        reach = generations.holdback.reach()
        grew, self._reach = reach > self._reach, max(reach, self._reach)
        if grew:
            # A model that ignored one prompt may obey the next, but restarts and rejections stay.
            for route in generations.routes:
                route.tried = [
                    t for t in route.tried if not (t.form and isinstance(t.error, DivergedError))
                ]
        if grew or self.first_failure is None:
            self.first_failure = error
        return grew

    def _blame_step(self, error: StreamError) -> bool:
        """If a permanent failure is that of the last step, record it so that another is taken."""
        current = self._generations.current
        route, step = current.route, current.step
        if isinstance(error, ExpiredError):  # A checkpoint outlives a relay's copy.
            return current.is_replay and not current.job and self._generations.replaceable
        status = error.status_code if isinstance(error, HTTPStatusError) else 0
        changed = bool(current.form) and not current.subscription.opened
        if isinstance(error, LimitSpentError) and not route.keep_limit:
            route.keep_limit = True
        elif changed and self._blames_pin(status, error):
            route.may_pin = False
        elif step and (
            (changed and status in _INVALID)
            or (isinstance(error, DivergedError) and (current.joiner or current.must_call))
        ):
            route.tried.append(Tried(step.strategy, step.form, error))
            # A rejected request is no generation, so the budget does not bound these.
            return sum(isinstance(t.error, HTTPStatusError) for t in route.tried) < MAX_REJECTED
        else:
            return False
        return True

    def _blames_pin(self, status: int, error: StreamError) -> bool:
        """A stream may name its model in a way that no request can, as Azure's deployments do."""
        current = self._generations.current
        route, pinned = current.route, current.request.json().get("model")
        if not route.may_pin or status not in (*_INVALID, 403, 404):
            return False
        # A prefill is the likelier reason for a 400 that does not name the model.
        named = status not in _INVALID or str(pinned) in getattr(error, "body", "")
        return pinned != route.body.get("model") and (named or current.form != "prefill")

    def _others(self, route: Route) -> list[Route]:
        """The endpoints that the reply may move to, in the caller's order."""
        generations = self._generations
        setup, ran = generations.setup, generations.current.subscription.sent
        if ran and (not setup.strategy.can_regenerate(route.traits) or generations.over_budget()):
            return []
        locked = setup.guards_fallbacks and generations.routes[0] not in self.opened
        return [
            other
            for other in generations.routes
            if other is not route and other.usable and not (locked and other.has_credentials)
        ]

    def _index(self, route: Route) -> int:
        return self._generations.routes.index(route)

    def _step(
        self,
        route: Route,
        error: StreamError,
        ask: known.Ask,
        *,
        same_generation: bool,
        by_id: bool = True,
    ) -> Plan:
        """Ask the strategy what to do at this endpoint, and do it."""
        generations, current = self._generations, self._generations.current
        if same_generation and not current.subscription.sent:
            return Plan("Resend")
        if not generations.records:
            generations.begin(route, route.request, None)
            return Plan("Resend", public_url(route.request.url))
        ways: list[Resume] = []
        # An error inside the stream says that the generation itself has failed.
        if same_generation and not (isinstance(error, ProviderError) or current.parser.ended):
            if current.poll:
                return _POLLING
            ways += [Resume("id")] * (by_id and route.ids_work and not current.job)
            ways += [Resume("job")] * bool(generations.job())
        while True:
            try:
                step = generations.setup.strategy.recover(self._draft(route, error, ways, ask))
            except NotResumableError as refusal:
                if not (route.tried or route is not current.route):
                    raise refusal from error
                if others := self._others(route):
                    route.usable = False
                    return self._step(_soonest(others), error, ask, same_generation=False)
                raise self._give_up(error, refusal) from self.first_failure
            if isinstance(step, Regeneration):
                return self._regenerate(route, step, error)
            if step not in ways:
                raise NotResumableError(f"The reply cannot be resumed by {step.by}.") from error
            if plan := self._by_id(error) if step.by == "id" else self._by_job():
                return plan
            ways.remove(step)

    def _draft(self, route: Route, error: StreamError, ways: list[Resume], ask: known.Ask) -> Draft:
        generations, holdback = self._generations, self._generations.holdback
        text, affordable = holdback.text(ANSWER), not generations.over_budget()
        header = generations.setup.stream_id_header
        may_probe = affordable and not self._cannot_splice()

        def probe(request: Request) -> str:
            return ask(as_probe(request, route, header))

        def prefill_support() -> Prefill:
            return known.prefill_support(route, probe) if may_probe else Prefill.UNKNOWN

        return Draft(
            request=own_request(route.request),
            dialect=route.dialect,
            traits=route.traits,
            server=route.server if route.may_pin else route.server._replace(model=""),
            error=error,
            text=text,
            tokens=max(holdback.pieces, len(text) // _CHARS_PER_TOKEN),
            released=frozenset(holdback.lengths()),
            continuable=generations.to_verify().keys() == {ANSWER} and not generations.parallel,
            calling=generations.calling,
            same_model=route.model == generations.author.model,
            keep_limit=route.keep_limit,
            can_resume=tuple(ways),
            tried=tuple(route.tried),
            prefill_support=prefill_support,
            keeps_space=lambda: may_probe and known.keeps_space(route, probe),
        )

    def _by_id(self, error: StreamError) -> Plan | None:
        current = self._generations.current
        try:
            plan = current.subscription.resume(error)
        except NotResumableError:
            return None
        current.parser.resumed = current.subscription.resuming
        return plan

    def _by_job(self) -> Plan | None:
        generations = self._generations
        job, current = generations.job(), generations.current
        assert job
        if (cursor := current.parser.cursor) is None:
            generations.replay(job.resume(None))
        else:
            current.subscription.next = job.resume(cursor)
            current.subscription.resuming = current.parser.resumed = True
            current.parser.rewind()
        generations.current.job = job
        return Plan("Cursor", "" if cursor is None else str(cursor))

    def _regenerate(self, route: Route, step: Regeneration, error: StreamError) -> Plan:
        generations = self._generations
        if spent := generations.over_budget():
            exhausted = RetriesExhaustedError(
                f"Gave up after {spent}, each of which may be billed. "
                f"The last failure: {error.problem}"
            ).advise(Advice("more are worth their cost", "max_generations=N"))
            if error.transient or not route.tried:
                raise exhausted from error
            raise self._give_up(error, exhausted) from self.first_failure
        if self._cannot_splice():
            raise NotResumableError(
                f"The {route.dialect.name} dialect has no splicer, so the events of a new "
                "generation could not be joined to those that were delivered."
            ) from error
        generations.begin(route, send_as_asked(step.request, route), step)
        return Plan(step.strategy, step.form, splices=step.form in ("prefill", "prompt"))

    def _cannot_splice(self) -> bool:
        holdback, dialect = self._generations.holdback, self._generations.routes[0].dialect
        lacks_splicer = type(dialect).splicer is Dialect.splicer
        return holdback.keeps_events and holdback.started and lacks_splicer

    def _give_up(self, error: StreamError, reason: StreamError) -> StreamError:
        """The last step's failure, with a list of all that was tried."""
        tried = [t for route in self._generations.routes for t in route.tried]
        last = tried[-1].error if tried else reason
        self.refused = bool(tried) and not error.transient
        final = copy.copy(last)
        if type(final) not in vars(errors).values():
            final = DivergedError()
        steps = f" Tried: {', '.join(map(str, tried))}." if tried else ""
        final.args = (f"{last.problem}{steps}",)
        return final.advise(*reason.advice)


def _soonest(routes: list[Route]) -> Route:
    """The first of those that have asked for the shortest wait."""
    return min(routes, key=lambda route: route.wait)


def _blames_endpoint(error: StreamError) -> bool:
    """Whether a failure that is not tried again is this endpoint's own, and not the request's."""
    down = isinstance(error, HTTPStatusError) and error.status_code >= 500
    return down or error.transient or isinstance(error, TransportError) or is_spent_quota(error)
