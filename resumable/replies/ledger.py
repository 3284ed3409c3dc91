"""The generations of one reply: which is current, how the next begins, and what they add up to."""

from __future__ import annotations

import random
import uuid
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from resumable.core.reader import Plan
from resumable.dialects.base import ANSWER, REASONING, Job, Json, Server, ToolCall
from resumable.errors import NotResumableError, RetriesExhaustedError, StreamError
from resumable.replies.generation import Generation
from resumable.replies.holdback import HoldBack
from resumable.replies.joint import Joint
from resumable.replies.setup import Setup
from resumable.strategies import seams
from resumable.strategies.base import Draft, Seam
from resumable.wire.messages import RESUME_ONLY, Request

_CHARS_PER_TOKEN = 8
"""More than a token has on average, so that a limit is never lowered too far."""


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
        self.holdback.everything = setup.strategy.holds and self.replaceable
        self.current = Generation(setup, request, setup.stream_id or _new_id(), None, "first")
        self.server = Server(urlsplit(request.url).hostname or "")
        self.extra = 0
        """The generations beyond the first."""
        self.by_prompt_only = False
        self.may_pin = True
        self.spliced = False
        self.job_id = ""
        self.finish_reason: str | None = None
        self.tool_calls: list[ToolCall] = []
        self._earlier_usage: Json | None = None
        self._earlier_pieces = 0

    @property
    def usage(self) -> Json | None:
        """The sum over the generations that reported it."""
        total: Json | None = _add(self._earlier_usage, self.current.parser.usage)
        return total

    def job(self) -> Job | None:
        """The server's job, once its id is known."""
        self.job_id = self.current.parser.generation or self.job_id
        return self.setup.dialect.job(self.setup.request, self.job_id) if self.job_id else None

    def draft(self) -> Draft:
        """What a strategy needs to know."""
        setup, holdback, parser = self.setup, self.holdback, self.current.parser
        host, software, model = self.server
        self.server = Server(host, software or parser.software, parser.model or model)
        text, released = holdback.text(ANSWER), frozenset(holdback.released)
        pieces = self._earlier_pieces + len(holdback.released.get(ANSWER, ()))
        return Draft(
            request=setup.request,
            dialect=setup.dialect,
            traits=setup.traits,
            server=self.server if self.may_pin else self.server._replace(model=""),
            text=text,
            tokens=max(pieces, len(text) // _CHARS_PER_TOKEN),
            released=released,
            continuable=self._to_verify().keys() == {ANSWER} and not self.parallel,
            by_prompt_only=self.by_prompt_only,
        )

    def regenerate(self, error: StreamError, *, billed: bool = True) -> Plan:
        """Begin the generation that the strategy asks for. A rejected one was not `billed`."""
        setup, draft = self.setup, self.draft()
        if billed:
            self._count_one(error)
        # The request may have reached a relay, which then knows the stream by this name.
        unanswered = billed and not self.current.channel.opened
        stream_id = self.current.stream_id if unanswered else _new_id()
        if not draft.released:
            self._begin(setup.request, stream_id, None, "first")
            return Plan("Replace")
        try:
            asked = setup.strategy.regenerate(draft)
        except NotResumableError as refusal:
            raise refusal from error
        same = asked.request.body == self.current.request.body
        joint = self._joint(self._to_verify(), asked.seam)
        self._begin(asked.request, stream_id if same else _new_id(), joint, asked.form or "restart")
        return Plan(asked.strategy, asked.form, splices=bool(asked.form))

    def adopt(self, error: StreamError) -> Plan:
        """The current connection turned out to carry a new generation. Read it as a restart."""
        self._count_one(error)
        old, delivered = self.current, self._to_verify()
        joint = self._joint(delivered, seams.exact) if delivered else None
        self._begin(self.setup.request, old.stream_id, joint, "restart" if joint else "first")
        channel = self.current.channel
        channel.decoder, channel.framed = old.channel.decoder, old.channel.framed
        channel.sent = channel.opened = True
        return Plan("Restart" if joint else "Replace")

    def replay(self, request: Request, stream_id: str | None = None) -> None:
        """Read the current generation again from its start, and skip what was released."""
        self.job()
        self.current.parser.usage = None
        delivered = {track: self.holdback.text(track) for track in self.holdback.released}
        joint = self._joint(delivered, seams.exact) if self.holdback.started else None
        self._begin(request, stream_id or self.current.stream_id, joint, "replay")
        channel = self.current.channel
        channel.sent = channel.opened = channel.resuming = True

    def save(self, taken: int, *, finished: bool) -> dict[str, Any]:
        """The reply as JSON values. `taken` is how much of the answer the caller has."""
        current, holdback = self.current, self.holdback
        original = current.form in ("first", "restart", "replay")
        self.draft()
        return {
            "position": taken,
            "finished": finished,
            "tracks": {track: holdback.text(track) for track in holdback.released},
            "pieces": self._earlier_pieces + len(holdback.released.get(ANSWER, ())),
            "mid_reasoning": holdback.mid_reasoning,
            "sent": current.channel.sent or self.extra > 0,
            "stream_id": current.stream_id if original else None,
            "opened": current.channel.opened,
            "confirmed": original and current.channel.state.confirmed,
            "job": self.job_id if self.job() else None,
            "seed": self.seed,
            "server": list(self.server),
            "by_prompt_only": self.by_prompt_only,
            "spliced": self.spliced,
            "usage": self.usage,
            "finish_reason": self.finish_reason,
            "tool_calls": [list(call) for call in self.tool_calls],
        }

    def restore(self, saved: dict[str, Any]) -> None:
        """The inverse of `save`, up to the choice of the next request."""
        holdback = self.holdback
        holdback.released.update({track: ["" + text] for track, text in saved["tracks"].items()})
        holdback.started, holdback.mid_reasoning = bool(saved["tracks"]), saved["mid_reasoning"]
        self._earlier_pieces = max(0, saved["pieces"] - 1)
        self.server, self.job_id = Server(*saved["server"]), saved["job"] or ""
        self.by_prompt_only, self.spliced = saved["by_prompt_only"], saved["spliced"]
        self.finish_reason = saved["finish_reason"]
        self.tool_calls = [ToolCall(*call) for call in saved["tool_calls"]]
        self._begin(self.setup.request, saved["stream_id"] or _new_id(), None, "first")
        self.current.parser.usage = saved["usage"] and dict(saved["usage"])
        channel = self.current.channel
        channel.sent, channel.opened = saved["sent"], saved["opened"]
        channel.state.confirmed = saved["confirmed"]

    def rejoin_relay(self) -> None:
        """Replay the current generation from the server that confirmed it."""
        self.replay(self.setup.request.with_headers({RESUME_ONLY: "1"}))

    def _count_one(self, error: StreamError) -> None:
        if self.extra >= self.setup.max_generations:
            raise RetriesExhaustedError(
                f"Gave up after {self.extra} extra generations, each of which may be billed. "
                f"max_generations= allows more. The last failure: {error}"
            ) from error
        self.extra += 1

    def _begin(self, request: Request, stream_id: str, joint: Joint | None, form: str) -> None:
        self._earlier_usage = self.usage
        self.holdback.discard()
        self.current = Generation(self.setup, request, stream_id, joint, form)

    def _to_verify(self) -> dict[str, str]:
        """A whole block of reasoning stands as it is. All else must be matched to be extended."""
        holdback = self.holdback
        whole = not (holdback.mid_reasoning or self.parallel)
        tracks = [track for track in holdback.released if not (whole and track == REASONING)]
        return {track: holdback.text(track) for track in tracks or holdback.released}

    def _joint(self, delivered: dict[str, str], seam: Seam) -> Joint:
        return Joint(delivered, seam, parallel=self.parallel)


def _new_id() -> str:
    return uuid.uuid4().hex


def _add(one: Any, other: Any) -> Any:
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _add(one.get(key), other.get(key)) for key in one | other}
    if type(one) in (int, float) and type(other) in (int, float):
        return one + other
    return one if other is None else other
