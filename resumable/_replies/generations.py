"""The generations of one reply: which is current, how the next begins, and what they add up to."""

from __future__ import annotations

import random
import uuid
from functools import reduce
from typing import Any

from resumable._replies.generation import Generation, GenerationRecord
from resumable._replies.holdback import HoldBack
from resumable._replies.joiner import Joiner
from resumable._replies.setup import Route, Setup
from resumable.dialects._calls import OPENS
from resumable.dialects.base import CALLS, REASONING, Job, Json, Server, ToolCall
from resumable.strategies import seams
from resumable.strategies.base import Regeneration, Seam
from resumable.wire.decoder import Decoder
from resumable.wire.messages import Request

MAX_GENERATIONS = 16
MAX_IN_VAIN = 4
"""Unless the caller sets a cap: the generations in all, and those in a row that add nothing."""


class Generations:
    """Starts generations, and keeps what outlives each."""

    def __init__(self, setup: Setup, routes: list[Route], seed: int | None = None) -> None:
        self.setup, self.routes = setup, routes
        self.seed = random.SystemRandom().randrange(1, 2**31) if seed is None else seed
        for route in routes:
            request = setup.strategy.prepare(route.request, route.dialect, self.seed)
            if request is not route.request:
                route.ask(request)
        first = routes[0]
        self.replaceable = setup.strategy.can_regenerate(first.traits)
        self.parallel = first.traits.choices > 1
        self.holdback = HoldBack(
            # Another choice's text would release half of the first one's reasoning anyway.
            live_reasoning=setup.live_reasoning or self.parallel,
            eager=bool(first.traits.side_effects) and not self.replaceable,
        )
        self.holdback.everything = setup.strategy.holds_back(False)
        self.current = Generation(setup, first, first.request, setup.stream_id or new_id())
        self.author = first
        """The route that the latest released text came by."""
        self.calling = False
        """Whether a tool call had begun right after the text that was released."""
        self.spliced = self.whole = False
        self.needs_marker = False
        """The reply is whole, but the format's end marker never came."""
        self.understood = False
        """Whether an earlier generation was in the dialect's format."""
        self.decoder: type[Decoder] | None = None
        """What read the first bytes that came. Another client gets the reply in that framing."""
        self.finish_reason: str | None = None
        self.tool_calls: list[ToolCall] = []
        self.released_call_ids: list[str] = []
        """Under `live_tools`, the ids under which the calls of cut generations were released."""
        self.earlier_usage: Json | None = None
        """The usage of earlier runs."""
        self.earlier_job = ""
        self._past: list[GenerationRecord] = []
        self._in_vain = self._reach = 0

    @property
    def records(self) -> list[GenerationRecord]:
        """The generations that a server may have run."""
        return [*self._past, *[self.current.record()] * self.current.subscription.sent]

    @property
    def past_usage(self) -> Json | None:
        """The sum over the generations before the current one."""
        total: Json | None = reduce(add, (past.usage for past in self._past), self.earlier_usage)
        return total

    @property
    def job_id(self) -> str:
        """The provider's id for the current generation."""
        return self.current.parser.generation or self.earlier_job

    def job(self) -> Job | None:
        """The server's job, once its id is known."""
        route = self.current.route
        return route.dialect.job(route.request, self.job_id) if self.job_id else None

    def server(self) -> Server:
        """Who has answered on the current route, as far as any generation has told."""
        route, parser = self.current.route, self.current.parser
        host, software, model = route.server
        # The stream comes first, since a proxy puts its own name in the header.
        route.server = Server(host, parser.software or software, parser.model or model)
        return route.server

    def over_budget(self) -> str:
        """Why no further generation may be asked for, or nothing if one may."""
        ran, cap = len(self.records), self.setup.max_generations
        if ran > (MAX_GENERATIONS - 1 if cap is None else cap):
            return f"{ran - 1} extra generations"
        if cap is None and self._count_in_vain() >= max(MAX_IN_VAIN, len(self.routes)):
            return f"{self._count_in_vain()} generations in a row that added nothing"
        return ""

    def finish(self, calls: list[ToolCall], out: list[Any]) -> None:
        """The current generation has finished, past its seam."""
        self.holdback.release(out)
        self.finish_reason, self.tool_calls = self.current.parser.finish_reason, calls
        self.whole, self.spliced = True, self.spliced or self.current.continues

    def begin(self, route: Route, request: Request, step: Regeneration | None) -> None:
        """Make a new generation the current one."""
        old = self.current
        # The request may have reached a relay, which then knows the stream by this name.
        same = route is old.route and request.body == old.request.body
        stream_id = old.stream_id if same and not old.subscription.opened else new_id()
        self._retire()
        delivered = self.to_verify()
        joiner = self._joiner(delivered, step.seam) if step and delivered else None
        self.current = Generation(self.setup, route, request, stream_id, joiner, step)
        self.earlier_job = ""
        if step and (self.calling or (delivered and route.traits.call_required)):
            self.current.must_call = True
            if CALLS not in delivered:
                self.holdback.block()

    def adopt(self) -> Regeneration:
        """The current connection turned out to carry a new generation. Read it as a restart."""
        old, name = self.current, "Restart" if self.to_verify() else "Replace"
        step = Regeneration(name, old.route.request, seams.exact)
        self.begin(old.route, old.route.request, step)
        self.current.stream_id, new = old.stream_id, self.current.subscription
        new.decoder, new.framed = old.subscription.decoder, old.subscription.framed
        new.sent = new.opened = True
        return step

    def count_unread(self) -> None:
        """A server began a generation that was hung up on before any of it was read."""
        self._past.append(self.current.record()._replace(id=None, usage=None))
        self._in_vain += 1

    def replay(self, request: Request) -> None:
        """Read the current generation again from its start, and skip what was released."""
        old, holdback = self.current, self.holdback
        self.server()
        self.earlier_job = self.job_id
        holdback.discard()
        # Where generations can be replaced, the reasoning may be that of an earlier one.
        delivered = self.to_verify() if self.replaceable else holdback.tracks()
        joiner = self._joiner(delivered, seams.exact) if holdback.started else None
        self.current = Generation(self.setup, old.route, request, old.stream_id, joiner)
        self.current.is_replay, new = True, self.current.subscription
        new.sent = new.opened = new.resuming = True

    def to_verify(self) -> dict[str, str]:
        """A whole block of reasoning stands as it is. All else must be matched to be extended."""
        tracks = self.holdback.tracks()
        if len(tracks) > 1 and not (self.holdback.mid_reasoning or self.parallel):
            tracks.pop(REASONING, None)
        return tracks

    def note_failure(self) -> None:
        """Take stock of what the current generation has brought."""
        current = self.current
        self.server()
        self.understood = self.understood or current.parser.understood
        if not current.joiner:
            self.calling = self.calling or (current.parser.calling and not self.parallel)
            ids, count = self.released_call_ids, self.holdback.text(CALLS).count(OPENS)
            ids += [call[0] for call in current.parser.calls.values()][len(ids) : count]
        if self.holdback.reach() > self._reach:
            self.author = current.route

    def _count_in_vain(self) -> int:
        if self.holdback.reach() > self._reach:
            return 0
        return self._in_vain + bool(self._past and self.current.subscription.sent)

    def _retire(self) -> None:
        self.note_failure()
        self._in_vain, self._reach = self._count_in_vain(), max(self._reach, self.holdback.reach())
        self._past = self.records
        self.holdback.discard()

    def _joiner(self, delivered: dict[str, str], seam: Seam) -> Joiner:
        return Joiner(delivered, seam, parallel=self.parallel)


def new_id() -> str:
    """A name for a generation, by which a relay knows it."""
    return uuid.uuid4().hex


def add(one: Any, other: Any) -> Any:
    """Add up two usage objects, number by number."""
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: add(one.get(key), other.get(key)) for key in one | other}
    if type(one) in (int, float) and type(other) in (int, float):
        return one + other
    return one if other is None else other
