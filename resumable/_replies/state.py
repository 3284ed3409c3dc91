"""All that a reply knows beyond its current generation.

Only this file changes it, in methods that are named for what happened. It has no rule for what to
do next: those are in `decide`, which sees the state as a `Situation`.
"""

from __future__ import annotations

import hashlib
import random
import re
import uuid
from dataclasses import replace
from functools import reduce
from typing import Any
from urllib.parse import urlsplit

from resumable._replies.endpoints import Turn, body_changes, needs_streams
from resumable._replies.fallbacks import Spares
from resumable._replies.generation import Generation, GenerationRecord
from resumable._replies.holdback import HoldBack
from resumable._replies.joiner import Joiner
from resumable._replies.keys import account_key
from resumable._replies.requests import without_idempotency_keys
from resumable._replies.route import Route, Setup
from resumable._replies.saved import Saved
from resumable._replies.steps import Blame, Delivery, Failure, Situation, Standing
from resumable.dialects._calls import OPENS
from resumable.dialects._translation import portable
from resumable.dialects._usage import add, counts_input, estimate, size_of
from resumable.dialects.base import (
    ANSWER,
    CALLS,
    REASONING,
    Dialect,
    Job,
    Json,
    Server,
    ToolCall,
)
from resumable.dialects.openai_chat import OpenAIChat
from resumable.errors import DivergedError, StreamError
from resumable.strategies import seams
from resumable.strategies.base import Regeneration, Tried
from resumable.wire.decoder import Decoder
from resumable.wire.messages import Head, Request, public_url

MAX_GENERATIONS = 16
MAX_IN_VAIN = 4
"""Unless the caller sets a cap: the generations in all, and those in a row that add nothing.
As many again may add nothing because their text was not joined."""
_BYTES_PER_TOKEN = 8
"""More than a token has on average, so that a limit is never lowered too far."""


class ReplyState:
    """Begins each generation, and keeps what outlives it."""

    def __init__(self, setup: Setup, first: Route, spares: Spares, saved: Saved | None) -> None:
        self.setup, strategy = setup, setup.strategy
        self.seed = saved.seed if saved else random.SystemRandom().randrange(1, 2**31)
        self.spares = spares
        self.endpoints: tuple[Standing, ...] = (self._standing_of(first),)
        """The first, and the fallbacks once they may be needed."""
        self.at = 0
        """The index of the current generation's endpoint."""
        first = self.endpoints[0].route
        self.replaceable = strategy.can_regenerate(first.traits)
        self.parallel = first.traits.choices > 1
        self.holdback = HoldBack(
            # Another choice's text would release half of the first one's reasoning anyway.
            live_reasoning=setup.live_reasoning or self.parallel,
            eager=bool(first.traits.side_effects) and not self.replaceable,
            everything=strategy.holds_back(False) or setup.plain,
        )
        stream_id = saved.stream_id if saved else setup.stream_id
        self.current = Generation(setup, first, first.request, stream_id or _new_id())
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
        self.answer: bytes | None = None
        """A plain call's answer, if it came whole."""
        self.first_failure: StreamError | None = None
        """The first since the reply last grew."""
        self.tokens_before_seam = 0
        """An estimate for what had been released when the current generation began."""
        self.before_seams = 0
        """The characters of the answer that came before its first seam, as far as is known."""
        self.refused = False
        """Every way to go on has failed, so a rerun would only pay to fail again."""
        self._vouched = False
        self._turn: Turn | None = None
        self._author = first.model
        """The model that was asked for the latest text that was released."""
        self._earlier_usage: Json | None = None
        self._earlier_job = ""
        self._past: list[GenerationRecord] = []
        self._unjoined: dict[StreamError, tuple[int, Generation]] = {}
        """The generations that stopped and were not joined, each with its place in `_past`."""
        self._in_vain = self._reach_at_start = self._reach_at_failure = 0
        if saved:
            self._restore(saved)

    @property
    def routes(self) -> list[Route]:
        """The first endpoint's route, and then the fallbacks'."""
        return [endpoint.route for endpoint in self.endpoints]

    @property
    def has_fallbacks(self) -> bool:
        """Whether the call has more than one endpoint."""
        return len(self.endpoints) > 1 or bool(self.spares.waiting)

    @property
    def records(self) -> list[GenerationRecord]:
        """The generations that a server may have run."""
        return [*self._past, *[self.current.record()] * self.current.feed.sent]

    @property
    def usage(self) -> Json | None:
        """The sum over all generations, those of earlier runs included."""
        total: Json | None = add(self.past_usage(), self.current.record().usage)
        # Estimates alone would pass for the whole, at a server that reports nothing.
        return total if self.current.usage or counts_input(total) else None

    def server(self) -> Server:
        """Who has answered at the current endpoint, as far as any generation has told."""
        (host, software, model), parser = self.endpoints[self.at].server, self.current.parser
        # The stream comes first, since a proxy puts its own name in the header.
        return Server(host, parser.software or software, parser.model or model)

    def job_id(self) -> str:
        """The provider's id for the current generation, in this run or an earlier one."""
        return self.current.parser.generation or self._earlier_job

    def past_usage(self) -> Json | None:
        """The sum over the generations before the current one."""
        total: Json | None = reduce(add, (past.usage for past in self._past), self._earlier_usage)
        return total

    def means(self) -> str:
        """Names what a run may try. One with the same means as a run that failed is not begun."""
        routes = [(public_url(route.request.url), route.model) for route in self.routes]
        strategy = re.sub(r" at 0x\w+", "", repr(self.setup.strategy))
        means = repr((strategy, routes, self.setup.max_generations))
        return hashlib.sha256(means.encode()).hexdigest()[:16]

    def job(self) -> Job | None:
        """The server's job, once its id is known."""
        route, name = self.current.route, self.job_id()
        return route.dialect.job(route.request, name) if name and route.has_job else None

    def situation(self, now: float) -> Situation:
        """A snapshot for `decide`."""
        holdback, text = self.holdback, self.holdback.text(ANSWER)
        delivery = Delivery(
            text=text,
            tokens=_least_tokens(text, holdback.pieces),
            released=frozenset(holdback.released),
            continuable=self._to_verify().keys() == {ANSWER} and not self.parallel,
            calling=self.calling,
            model=self._author,
        )
        lacks_splicer = type(self.routes[0].dialect).splicer is Dialect.splicer
        return Situation(
            self.setup,
            self.endpoints,
            self.at,
            self.current.summary(has_job=bool(self.job())),
            delivery,
            now,
            ran=bool(self.records),
            over_budget=self._over_budget(),
            can_splice=not (holdback.keeps_events and holdback.started and lacks_splicer),
            vouched=self._vouched,
            waiting=tuple(self.spares.waiting),
        )

    # What the caller did.

    def drafts_wanted(self) -> bool:
        """The caller can redraw. Returns whether that drops the text of an earlier run."""
        hold = self.setup.strategy.holds_back(True) and self.replaceable
        self.holdback.show_drafts(hold=hold)
        if not (hold and self.refused):
            return False
        self.holdback.restore({})
        self.calling = self.spliced = self.refused = False
        self.found_out(0, tried=(), failed_before=())
        return True

    # What a response brought.

    def response_opened(self, head: Head) -> None:
        """The current endpoint has accepted a request."""
        server = self.endpoints[self.at].server
        software = server.software or head.headers.get("Server", "")
        self.found_out(self.at, opened=True, server=server._replace(software=software))
        if changes := self.endpoints[self.at].changes:
            key = account_key(route := self.current.route)
            learned = body_changes.get(key) or {}
            body_changes.set(key, learned | portable.lessons(changes, route.body))

    def answer_came(self, head: Head, answer: bytes) -> None:
        """A plain call has its answer, in one piece. Until now, nothing had opened."""
        self.response_opened(head)
        self.answer = answer

    def first_bytes_came(self, decoder: type[Decoder]) -> None:
        """A response has shown its framing."""
        self.decoder = self.decoder or decoder

    def joined_text_released(self) -> None:
        """The caller's text now comes from two generations."""
        self.spliced = True

    def hung_up_on_another(self) -> None:
        """A server began a generation, of which nothing will be read."""
        self.current.close()
        self._past.append(self.current.record()._replace(id=None, usage=None, estimated=False))
        self._in_vain += 1

    def ending_vouched_for(self, doubt: StreamError) -> bool:
        """Go back to the generation that failed with this doubt, if it can finish the reply."""
        at, earlier = self._unjoined.get(doubt, (0, self.current))
        if earlier is self.current or not earlier.joiner:
            return False
        earlier.joiner.trust_ending()
        self._past = [record for n, record in enumerate(self.records) if n != at]
        self.current = earlier
        return True

    def finish(self, calls: list[ToolCall], out: list[Any], *, needs_marker: bool) -> None:
        """The current generation has finished, past its seam."""
        self.holdback.release(out)
        self.finish_reason, self.tool_calls = self.current.parser.finish_reason, calls
        self.whole, self.needs_marker = True, needs_marker
        self.spliced = self.spliced or self.current.continues

    # What went wrong, and what was found out.

    def fallbacks_needed(self) -> None:
        """The reply may have to move."""
        self.endpoints += tuple(map(self._standing_of, self.spares.take_routes()))

    def generation_failed(self, error: StreamError) -> bool:
        """Take stock, and return whether the reply had grown since the failure before."""
        self.fallbacks_needed()
        self.current.note_cut()
        self._take_stock()
        if self.current.joiner and self.current.ended and not self.current.parser.truncated:
            self._unjoined[error] = len(self._past), self.current
        reach = self.holdback.reach()
        grew = reach > self._reach_at_failure
        self._reach_at_failure = max(reach, self._reach_at_failure)
        for at, endpoint in enumerate(self.endpoints):
            self.found_out(at, prefill=None, keeps_space=None)
            if grew:  # A model that ignored one prompt may obey the next.
                tried = tuple(step for step in endpoint.tried if not _was_disobeyed(step))
                before = tuple(form for form in endpoint.failed_before if not form)
                self.found_out(at, tried=tried, failed_before=before)
        if grew or self.first_failure is None:
            self.first_failure = error
        return grew

    def blamed(self, failure: Failure, now: float) -> None:
        """Keep what a failure shows about the current endpoint."""
        at, step, error = self.at, self.current.step, failure.error
        down = failure.blame is Blame.WEATHER and not failure.grew
        here, self._turn = self.endpoints[at], None
        found: dict[str, Any] = {}
        if failure.blame is Blame.STEP and step:
            found["tried"] = (*here.tried, Tried(step.strategy, step.form, error))
        elif failure.blame is Blame.IGNORED_LIMIT:
            found["changes"] = here.changes | {portable.OLDER_LIMIT}
        elif failure.blame is Blame.LOWERED_LIMIT:
            found["keep_limit"] = True
        elif failure.blame is Blame.PINNED_MODEL:
            found["may_pin"] = False
        elif failure.blame is Blame.FORM:
            route = self.current.route
            other = route.in_form(plain=not route.plain)
            found["route"] = other.asking(without_idempotency_keys(other.request))
            found |= {"changed_form": True, "silence": self.current.seconds if route.plain else 0.0}
        elif failure.blame is Blame.ENDPOINT:
            found["usable"] = False
        self.found_out(at, down=down, not_before=now + (error.retry_after or 0), last_failure=error)
        in_a_row = (0 if failure.grew else here.stalls_in_a_row) + failure.stalled
        self.found_out(at, stalls=here.stalls + failure.stalled, stalls_in_a_row=in_a_row, **found)

    def found_out(self, at: int, **found: Any) -> None:
        """These fields of an endpoint's `Standing` are now known."""
        before = self.endpoints
        self.endpoints = (*before[:at], replace(before[at], **found), *before[at + 1 :])

    def heard(self, in_outage: list[bool], *, vouched: bool) -> None:
        """This is what other calls have found of each endpoint, and of the caller."""
        self._vouched = vouched
        for at, down in enumerate(in_outage):
            if down != self.endpoints[at].in_outage:
                self.found_out(at, in_outage=down)

    def hold_turn(self, turn: Turn | None) -> None:
        """This call is the one that tries an endpoint which was down. `None` ends its turn."""
        self._turn = turn

    def gave_up(self, *, out_of_steps: bool) -> None:
        """The reply has failed for good."""
        self.refused = out_of_steps

    # How the reply goes on.

    def begin(self, at: int, request: Request, step: Regeneration | None) -> None:
        """Make a new generation the current one."""
        old = self.current
        # The request may have reached a relay, which then knows the stream by this name.
        same = at == self.at and request.body == old.request.body and not old.feed.opened
        self._begin(at, request, step, old.stream_id if same else _new_id())

    def adopt(self) -> Regeneration:
        """The current connection turned out to carry a new generation. Read it as a restart."""
        old, name = self.current, "Restart" if self._to_verify() else "Replace"
        step = Regeneration(name, old.route.request, seams.exact)
        self._begin(self.at, step.request, step, old.stream_id)
        self.current.feed.take_connection(old.feed)
        return step

    def replay(self, request: Request, job: Job | None = None) -> None:
        """Read the current generation again from its start, and skip what was released."""
        old, holdback = self.current, self.holdback
        self.found_out(self.at, server=self.server())
        self._earlier_job = self.job_id()
        holdback.discard()
        # Where generations can be replaced, the reasoning may be that of an earlier one.
        delivered = self._to_verify() if self.replaceable else holdback.tracks()
        joiner = (
            Joiner(delivered, seams.exact, parallel=self.parallel) if holdback.started else None
        )
        self.current = old.again(request, joiner, job)

    def resume_job(self) -> str:
        """Go on with the server's job, and return the cursor that it goes on from."""
        job, cursor = self.job(), self.current.parser.cursor
        assert job
        if cursor is None:
            self.replay(job.resume(None), job)
            return ""
        self.current.resume_job(job)
        return str(cursor)

    def _restore(self, saved: Saved) -> None:
        self.fallbacks_needed()
        self.holdback.restore(saved.tracks, saved.pieces, mid_reasoning=saved.mid_reasoning)
        self.current.restore(saved)
        server = Server(self.endpoints[0].server.host, *saved.server[1:])
        self.found_out(0, server=server, failed_before=("", "prefill") * saved.by_prompt_only)
        self._earlier_usage, self._earlier_job = saved.earlier_usage, saved.job or ""
        self.calling, self.spliced, self.whole = saved.calling, saved.spliced, saved.finished
        self.understood, self.refused = bool(saved.tracks), saved.refused == self.means()
        self.finish_reason = saved.finish_reason
        self.tool_calls = [ToolCall(*call) for call in saved.tool_calls]

    def _begin(self, at: int, request: Request, step: Regeneration | None, name: str) -> None:
        self._take_stock()
        self._in_vain = self._count_in_vain()
        self._reach_at_start = max(self._reach_at_start, self.holdback.reach())
        self._past = self.records
        self.holdback.discard()
        sizes = {track: size_of(text) for track, text in self.holdback.tracks().items()}
        answer = estimate(self.holdback.pieces, sizes.pop(ANSWER, 0))
        self.tokens_before_seam = answer + estimate(0, sum(sizes.values()))
        if not self.spliced:
            self.before_seams = self.holdback.released.get(ANSWER, 0)
        route, delivered = self.routes[at], self._to_verify()
        joiner = (
            Joiner(delivered, step.seam, parallel=self.parallel) if step and delivered else None
        )
        must_call = bool(step and (self.calling or (delivered and route.traits.call_required)))
        self.current = Generation(self.setup, route, request, name, joiner, step, must_call)
        self.at, self._earlier_job = at, ""
        if must_call and CALLS not in delivered:
            self.holdback.block()

    def _take_stock(self) -> None:
        current = self.current
        self.found_out(self.at, server=self.server())
        self.understood = self.understood or current.parser.understood
        if not current.joiner:
            self.calling = self.calling or (current.parser.calling and not self.parallel)
            ids, count = self.released_call_ids, self.holdback.text(CALLS).count(OPENS)
            ids += [call[0] for call in current.parser.calls.values()][len(ids) : count]
        if self.holdback.reach() > self._reach_at_start:
            self._author = current.route.model

    def _to_verify(self) -> dict[str, str]:
        """A whole block of reasoning stands as it is. All else must be matched to be extended."""
        tracks = self.holdback.tracks()
        if len(tracks) > 1 and not (self.holdback.mid_reasoning or self.parallel):
            tracks.pop(REASONING, None)
        return tracks

    def _over_budget(self) -> str:
        ran, cap = len(self.records), self.setup.max_generations
        if ran > (MAX_GENERATIONS - 1 if cap is None else cap):
            return f"{ran - 1} extra generations"
        unjoined = sum(isinstance(t.error, DivergedError) for e in self.endpoints for t in e.tried)
        allowed = max(MAX_IN_VAIN + min(unjoined, MAX_IN_VAIN), len(self.endpoints))
        if cap is None and self._count_in_vain() >= allowed:
            return f"{self._count_in_vain()} generations in a row that added nothing"
        return ""

    def _count_in_vain(self) -> int:
        if self.holdback.reach() > self._reach_at_start:
            return 0
        return self._in_vain + bool(self._past and self.current.feed.sent)

    def _standing_of(self, route: Route) -> Standing:
        setup, is_fallback = self.setup, route.request.foreign
        if setup.plain:
            wanted = setup.always_stream or (
                needs_streams and needs_streams.get(account_key(route))
            )
            is_sent = not is_fallback and setup.sent_ago is not None
            route = route.in_form(plain=is_sent or not (wanted and route.can_fold))
        route = route.asking(setup.strategy.prepare(route.request, route.dialect, self.seed))
        url = route.request.url
        server = Server(urlsplit(url).hostname or "", model=route.dialect.model_in_url(url))
        if not (is_fallback and isinstance(route.dialect, OpenAIChat)):
            return Standing(route, server)
        learned = (body_changes and body_changes.get(account_key(route))) or {}
        changes = portable.recalled(learned, route.body) | portable.at_first(url)
        return Standing(route, server, changes=changes)


def _least_tokens(text: str, pieces: int) -> int:
    """Most servers send a token a piece, but some send a letter or two."""
    are_tokens = pieces < len(text) and 2.5 * pieces <= size_of(text)
    return max(pieces if are_tokens else 0, size_of(text) // _BYTES_PER_TOKEN)


def _was_disobeyed(step: Tried) -> bool:
    """A restart that diverged would do so again, and so would a request that was rejected."""
    return bool(step.form) and isinstance(step.error, DivergedError)


def _new_id() -> str:
    """A name for a generation, by which a relay knows it."""
    return uuid.uuid4().hex
