"""The way back into a reply after a failure.

The same generation comes first, since it costs nothing: by id, or by a job's cursor. Then a new
one, as the strategy asks. Each fallback is taken once, so none can loop.
"""

from __future__ import annotations

from resumable._core.reader import Plan
from resumable._replies.jobs import Poll
from resumable._replies.ledger import Ledger
from resumable.dialects.base import Job
from resumable.errors import (
    DivergedError,
    ExpiredError,
    HTTPStatusError,
    NotResumableError,
    ProviderError,
    StreamError,
    TransportError,
)
from resumable.wire.messages import RESUME_ONLY

Notice = tuple[StreamError, Plan]
"""A recovery that the loop did not ask for, and has yet to report."""

_INVALID = (400, 422)
_POLLING = Plan("Cursor", "polling")


class Planner:
    """Each method prepares the ledger's next request, or raises."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._ids_work = True

    def after_cut(self, error: StreamError) -> Plan:
        """A transient failure."""
        current = self._ledger.current
        if not current.subscription.sent:
            return Plan("Resend")
        if isinstance(error, ProviderError):  # The generation itself has failed.
            return self._regenerate(error)
        if current.poll:
            return _POLLING
        return self._by_id(error) or self._by_cursor() or self._regenerate(error)

    def fall_back(self, error: StreamError) -> Plan:
        """A permanent failure. Few leave another way."""
        ledger, current = self._ledger, self._ledger.current
        if isinstance(error, ExpiredError):
            return self._after_expiry(error)
        if self._blames_pin(error):
            ledger.may_pin = False
            return ledger.regenerate(error, billed=False)
        status = error.status_code if isinstance(error, HTTPStatusError) else 0
        rejected = (
            current.form == "prefill" and status in _INVALID and not current.subscription.opened
        )
        diverged = isinstance(error, DivergedError) and current.form in ("prefill", "restart")
        failed = (rejected or (diverged and current.joiner)) and not ledger.by_prompt_only
        if not (failed and ledger.setup.strategy.can_fall_back(ledger.draft())):
            raise error
        ledger.by_prompt_only = True
        return ledger.regenerate(error, billed=diverged)

    def after_ignored_id(self, *, from_start: bool) -> Notice:
        """Read the connection as a restart if it is one, or else hang up by raising a cut."""
        ledger, self._ids_work = self._ledger, False
        ignored = TransportError("The server ignored the id, and began a new generation.")
        same_question = ledger.current.form in ("first", "restart")
        if from_start and same_question and not ledger.setup.traits.side_effects:
            return ignored, ledger.adopt(ignored)
        ledger.extra += 1
        raise ignored

    def from_checkpoint(self) -> Notice | None:
        """An earlier run sent the request, and did not read the reply to its end."""
        ledger = self._ledger
        if ledger.current.subscription.state.confirmed:
            ledger.replay(ledger.setup.request.with_headers({RESUME_ONLY: "1"}))
        elif not self._by_cursor():
            stopped = TransportError("The reply was stopped in an earlier run.")
            return stopped, self._regenerate(stopped)
        return None

    def _by_id(self, error: StreamError) -> Plan | None:
        current = self._ledger.current
        if current.job or not self._ids_work:
            return None
        try:
            plan = current.subscription.resume(error)
        except NotResumableError:
            return None
        current.parser.resumed = current.subscription.resuming
        return plan

    def _by_cursor(self) -> Plan | None:
        ledger = self._ledger
        job: Job | None = ledger.job() if ledger.setup.strategy.follows_jobs else None
        if not job:
            return None
        cursor = ledger.current.parser.cursor
        if cursor is None:
            ledger.replay(job.resume(None))
        else:
            subscription = ledger.current.subscription
            subscription.next = job.resume(cursor)
            subscription.resuming = ledger.current.parser.resumed = True
        ledger.current.job = job
        return Plan("Cursor", "" if cursor is None else str(cursor))

    def _regenerate(self, error: StreamError) -> Plan:
        ledger, setup = self._ledger, self._ledger.setup
        if ledger.replaceable:
            return ledger.regenerate(error)
        advice = (
            f"the request has {setup.traits.side_effects}, which a second one would run again. If "
            "that is safe, pass strategy=Restart() or Continuation(). A gateway would resume it"
            if setup.traits.side_effects
            else f"{type(setup.strategy).__name__} starts no new generation. Auto() would"
        )
        raise NotResumableError(
            f"Cut after {len(ledger.holdback.draft())} characters. The server cannot resume, and "
            f"{advice}. The failure: {error}"
        ) from error

    def _after_expiry(self, error: ExpiredError) -> Plan:
        ledger, current = self._ledger, self._ledger.current
        if current.job and not current.poll:  # A job's result outlives its events.
            current.poll, current.subscription.next = Poll(current.job), current.job.poll()
            return _POLLING
        if current.form == "replay" and not current.job and ledger.replaceable:
            return ledger.regenerate(error)  # A checkpoint outlives a relay's copy.
        raise error

    def _blames_pin(self, error: StreamError) -> bool:
        """A stream may name its model in a way that no request can, as Azure's deployments do."""
        ledger, current = self._ledger, self._ledger.current
        if not isinstance(error, HTTPStatusError) or error.status_code not in (*_INVALID, 403, 404):
            return False
        if not (current.continues and ledger.may_pin) or current.subscription.opened:
            return False
        pinned = ledger.server.model
        if not pinned or ledger.setup.request.json().get("model", pinned) == pinned:
            return False
        # A prefill is the likelier reason for a 400 that does not name the model.
        return current.form == "prompt" or error.status_code not in _INVALID or pinned in error.body
