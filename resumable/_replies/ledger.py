"""The generations of one reply: which is current, how the next begins, and what they add up to."""

from __future__ import annotations

import random
import uuid
from copy import deepcopy
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from resumable._core.reader import Plan
from resumable._replies.generation import Form, Generation
from resumable._replies.holdback import HoldBack
from resumable._replies.joiner import Joiner
from resumable._replies.setup import Setup
from resumable.dialects.base import ANSWER, REASONING, Frame, Job, Json, Server, ToolCall
from resumable.errors import NotResumableError, RetriesExhaustedError, StreamError
from resumable.strategies import seams
from resumable.strategies.base import Draft, Seam
from resumable.wire._shape import require
from resumable.wire.messages import Request

_CHARS_PER_TOKEN = 8
"""More than a token has on average, so that a limit is never lowered too far."""
_SAVED = {
    **dict.fromkeys(("position", "pieces", "seed"), int),
    **dict.fromkeys(("finished", "mid_reasoning", "sent", "opened", "confirmed"), bool),
    **dict.fromkeys(("by_prompt_only", "spliced"), bool),
    **dict.fromkeys(("stream_id?", "job?", "finish_reason?"), str),
    **dict.fromkeys(("tracks", "earlier_usage?", "usage?"), dict),
    "server": (str, str, str),
    "tool_calls": [(str, str, str)],
}


class Ledger:
    """Starts generations, and keeps what outlives each."""

    def __init__(self, setup: Setup, seed: int | None = None) -> None:
        self.seed = random.SystemRandom().randrange(1, 2**31) if seed is None else seed
        request = setup.strategy.prepare(setup.request, setup.dialect, self.seed)
        if request is not setup.request:
            setup = replace(setup, request=request, traits=setup.dialect.traits(request.json()))
        self.setup = setup
        self.replaceable = setup.strategy.can_regenerate(setup.traits)
        self.parallel = setup.traits.choices > 1
        self.holdback = HoldBack(
            # Another choice's text would release half of the first one's reasoning anyway.
            live_reasoning=setup.live_reasoning or self.parallel,
            eager=bool(setup.traits.side_effects) and not self.replaceable,
        )
        self.holdback.everything = setup.strategy.holds
        self.current = Generation(setup, request, setup.stream_id or _new_id(), None, "first")
        self.extra = 0
        """The generations beyond the first."""
        self.by_prompt_only = False
        self.may_pin = True
        self.spliced = False
        self.whole = False
        """All of the content was released. Only metadata may still come."""
        self.finish_reason: str | None = None
        self.tool_calls: list[ToolCall] = []
        self._earlier_usage: Json | None = None
        self._earlier_server = Server(urlsplit(request.url).hostname or "")
        self._earlier_job = ""

    @property
    def usage(self) -> Json | None:
        """The sum over the generations that reported it."""
        total: Json | None = _add(self._earlier_usage, self.current.parser.usage)
        return total

    @property
    def server(self) -> Server:
        """Who answered, as far as any generation has told."""
        current, (host, software, model) = self.current, self._earlier_server
        # The stream comes first, since a proxy puts its own name in the header.
        software = current.parser.software or current.software or software
        return Server(host, software, current.parser.model or model)

    def job(self) -> Job | None:
        """The server's job, once its id is known."""
        return self.setup.dialect.job(self.setup.request, self._job_id) if self._job_id else None

    def finish(self, out: list[Frame]) -> None:
        """The current generation has finished, past its seam."""
        parser = self.current.parser
        self.holdback.release(out)
        self.finish_reason, self.tool_calls = parser.finish_reason, parser.tool_calls()
        self.whole = True

    def draft(self) -> Draft:
        """What a strategy needs to know."""
        setup, holdback = self.setup, self.holdback
        text = holdback.text(ANSWER)
        return Draft(
            request=setup.request,
            dialect=setup.dialect,
            traits=setup.traits,
            server=self.server if self.may_pin else self.server._replace(model=""),
            text=text,
            tokens=max(holdback.pieces, len(text) // _CHARS_PER_TOKEN),
            released=frozenset(holdback.tracks()),
            continuable=self._to_verify().keys() == {ANSWER} and not self.parallel,
            by_prompt_only=self.by_prompt_only,
        )

    def regenerate(self, error: StreamError, *, billed: bool = True) -> Plan:
        """Begin the generation that the strategy asks for. A rejected one was not `billed`."""
        setup, draft = self.setup, self.draft()
        if billed:
            self._count_one(error)
        # The request may have reached a relay, which then knows the stream by this name.
        unanswered = billed and not self.current.subscription.opened
        stream_id = self.current.stream_id if unanswered else _new_id()
        if not draft.released:
            self._begin(setup.request, stream_id, None, "first")
            return Plan("Replace")
        try:
            asked = setup.strategy.regenerate(draft)
        except NotResumableError as refusal:
            raise refusal from error
        same = asked.request.body == self.current.request.body
        joiner = self._joiner(self._to_verify(), asked.seam)
        self._begin(
            asked.request, stream_id if same else _new_id(), joiner, asked.form or "restart"
        )
        return Plan(asked.strategy, asked.form, splices=bool(asked.form))

    def adopt(self, error: StreamError) -> Plan:
        """The current connection turned out to carry a new generation. Read it as a restart."""
        self._count_one(error)
        old, delivered = self.current, self._to_verify()
        joiner = self._joiner(delivered, seams.exact) if delivered else None
        self._begin(self.setup.request, old.stream_id, joiner, "restart" if joiner else "first")
        subscription = self.current.subscription
        subscription.decoder, subscription.framed = (
            old.subscription.decoder,
            old.subscription.framed,
        )
        subscription.sent = subscription.opened = True
        return Plan("Restart" if joiner else "Replace")

    def replay(self, request: Request) -> None:
        """Read the current generation again from its start, and skip what was released."""
        holdback, job_id = self.holdback, self._job_id
        self.current.parser.usage = None  # It will be reported again.
        # Where generations can be replaced, the reasoning may be that of an earlier one.
        delivered = self._to_verify() if self.replaceable else holdback.tracks()
        joiner = self._joiner(delivered, seams.exact) if holdback.started else None
        self._begin(request, self.current.stream_id, joiner, "replay")
        self._earlier_job = job_id
        subscription = self.current.subscription
        subscription.sent = subscription.opened = subscription.resuming = True

    def save(self, taken: int) -> dict[str, Any]:
        """The reply as JSON values. `taken` is how much of the answer the caller has."""
        current, holdback = self.current, self.holdback
        return {
            "position": taken,
            "finished": self.whole,
            "tracks": holdback.tracks(),
            "pieces": holdback.pieces,
            "mid_reasoning": holdback.mid_reasoning,
            "sent": current.subscription.sent or self.extra > 0,
            # A continuation's stream holds only the end of the text, so it cannot be replayed.
            "stream_id": None if current.continues else current.stream_id,
            "opened": current.subscription.opened,
            "confirmed": current.subscription.state.confirmed and not current.continues,
            "job": self._job_id if self.job() else None,
            "seed": self.seed,
            "server": list(self.server),
            "by_prompt_only": self.by_prompt_only,
            "spliced": self.spliced,
            "earlier_usage": deepcopy(self._earlier_usage),
            "usage": deepcopy(current.parser.usage),
            "finish_reason": self.finish_reason,
            "tool_calls": [list(call) for call in self.tool_calls],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """The inverse of `save`, up to the choice of the next request."""
        require(saved, _SAVED)
        self._begin(self.setup.request, saved["stream_id"] or _new_id(), None, "first")
        holdback, subscription = self.holdback, self.current.subscription
        holdback.restore(saved["tracks"])
        holdback.pieces, holdback.mid_reasoning = saved["pieces"], saved["mid_reasoning"]
        subscription.sent, subscription.opened = saved["sent"], saved["opened"]
        subscription.state.confirmed = saved["confirmed"]
        self._earlier_server, self._earlier_job = Server(*saved["server"]), saved["job"] or ""
        self._earlier_usage, self.current.parser.usage = saved["earlier_usage"], saved["usage"]
        self.by_prompt_only, self.spliced = saved["by_prompt_only"], saved["spliced"]
        self.whole, self.finish_reason = saved["finished"], saved["finish_reason"]
        self.tool_calls = [ToolCall(*call) for call in saved["tool_calls"]]

    @property
    def _job_id(self) -> str:
        return self.current.parser.generation or self._earlier_job

    def _count_one(self, error: StreamError) -> None:
        if self.extra >= self.setup.max_generations:
            raise RetriesExhaustedError(
                f"Gave up after {self.extra} extra generations, each of which may be billed. "
                f"max_generations= allows more. The last failure: {error}"
            ) from error
        self.extra += 1

    def _begin(self, request: Request, stream_id: str, joiner: Joiner | None, form: Form) -> None:
        self._earlier_usage, self._earlier_server, self._earlier_job = self.usage, self.server, ""
        self.holdback.discard()
        self.current = Generation(self.setup, request, stream_id, joiner, form)

    def _to_verify(self) -> dict[str, str]:
        """A whole block of reasoning stands as it is. All else must be matched to be extended."""
        tracks = self.holdback.tracks()
        if len(tracks) > 1 and not (self.holdback.mid_reasoning or self.parallel):
            tracks.pop(REASONING, None)
        return tracks

    def _joiner(self, delivered: dict[str, str], seam: Seam) -> Joiner:
        return Joiner(delivered, seam, parallel=self.parallel)


def _new_id() -> str:
    return uuid.uuid4().hex


def _add(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _add(one.get(key), other.get(key)) for key in one | other}
    if type(one) in (int, float) and type(other) in (int, float):
        return one + other
    return one if other is None else other
