"""Judges a generation that has ended: whether the reply is whole, or needs another one."""

from __future__ import annotations

from typing import Any

from resumable._replies import endpoints, keys
from resumable._replies.body import Body
from resumable._replies.decide import LimitSpentError, NeverRanError
from resumable._replies.generation import Generation
from resumable._replies.route import Route
from resumable._replies.state import ReplyState
from resumable.dialects._calls import breaks_off
from resumable.dialects._ends import Outcome
from resumable.dialects._malformed import MALFORMED, malformed
from resumable.dialects._translation.json_answers import is_prose
from resumable.dialects.base import REFUSAL, ToolCall
from resumable.errors import (
    ContentTypeError,
    DivergedError,
    NotResumableError,
    ProviderError,
    StreamError,
    TransportError,
)
from resumable.strategies._endings import VouchedError
from resumable.strategies.seams import MIN_OVERLAP, NothingAddedError
from resumable.wire._status import quote

MAX_SAME_ENDS = 3


class Endings:
    """Remembers how the earlier generations of a reply ended, since a repeat can be evidence."""

    def __init__(self, state: ReplyState) -> None:
        self._state = state
        self._bare: tuple[Route, str, list[str]] | None = None
        """Where a generation ended with only an end marker, with the text and the calls by then."""
        self._tidy: list[tuple[int, str]] = []
        self._broke_off = False

    def conclude(self, body: Body, out: list[Any]) -> None:
        """The current generation is over. Release the rest of the reply, or raise."""
        self._state.current.close()
        if body.is_for_another_client:
            self._state.finish([], out, needs_marker=False)
        elif error := body.hidden_failure():
            raise error
        elif self._state.current.parser.never_ran:
            raise NeverRanError("The reply was empty, and its counts show that no model ran.")
        else:
            self._judge(out)

    def note_tidy_end(self) -> None:
        """The body ended tidily before the reply had. Raise if every generation does just that."""
        current = self._state.current
        if current.opening and not current.parser.resumed:
            end = current.feed.delivered, current.opening
            self._tidy = [*self._tidy, end] if self._tidy[-1:] == [end] else [end]
        if len(self._tidy) >= MAX_SAME_ENDS:
            raise NotResumableError(
                f"{MAX_SAME_ENDS} generations ended at the same place, with no finish reason and "
                "no end marker. So the reply may be whole, but nothing shows it."
            )

    def fails_plain_answer(self, error: Exception) -> bool:
        """Whether what would have failed a stream also fails an answer that came in one piece.

        That is whole without a sign of its end. The first endpoint's fails only by its own account.
        """
        route = self._state.current.route
        if isinstance(error, NeverRanError):  # A background job may have yet to run.
            return not route.dialect.job(route.request, "id")
        if self._state.at == 0:
            return isinstance(error, ProviderError) and not isinstance(error.__cause__, MALFORMED)
        faults = StreamError if route.translated else (ProviderError, ContentTypeError)
        return isinstance(error, faults)

    def _judge(self, out: list[Any]) -> None:
        state, current = self._state, self._state.current
        parser = current.parser
        if parser.finish_reason:
            endpoints.gives_reasons.set(keys.open_key(current.route), True)
        if parser.finished or (parser.may_be_whole and _is_known_to_end_bare(current.route)):
            _check_limit(current)
            self._check_calls()
            self._join(out)
        else:
            self._judge_bare_end(out)
        current, parser = state.current, state.current.parser  # It may be an earlier one now.
        if current.must_call and not (parser.calling or parser.truncated):
            raise DivergedError("The new generation did not end in a tool call, as it had to.")
        self._check_json()
        if current.sequel and not parser.truncated:
            text = state.holdback.draft()
            current.sequel.check_whole(text, state.before_seams, calls=parser.calling)
        state.finish(self._tool_calls(), out, needs_marker=not parser.ended)

    def _check_calls(self) -> None:
        """Half a call shows that a natural finish was none, as when a proxy makes the reason up.

        Another client gets the stream as it came, and parses the arguments itself.
        """
        parser = self._state.current.parser
        if parser.truncated or self._state.current.leaves_parsing:
            return
        if not (half := breaks_off(parser.calls)):
            return
        if not self._broke_off:
            self._broke_off = True
            raise TransportError("The reply ended in the middle of a tool call.")
        raise ProviderError(
            "Two generations ended in the middle of a tool call, though the server says that they "
            f"finished. Some servers say so at a token limit. The call begins: {quote(half)}"
        )

    def _check_json(self) -> None:
        current, holdback = self._state.current, self._state.holdback
        if not current.owes_json or current.parser.calling or current.parser.truncated:
            return
        if is_prose(answer := holdback.draft()) and not holdback.since(REFUSAL, 0):
            raise ContentTypeError(
                "The call asked for JSON, and the fallback answered with other text. It may not "
                f"support that format. The answer begins: {quote(answer)}"
            )

    def _join(self, out: list[Any], *, may_add_nothing: bool = False) -> None:
        state = self._state
        try:
            frames = state.current.join_at_end(may_add_nothing=may_add_nothing)
        except VouchedError as vouched:
            if not state.ending_vouched_for(vouched.doubt):
                raise
            frames = state.current.join_at_end(may_add_nothing=True)
        for frame in frames:
            state.holdback.push(frame, out)

    def _judge_bare_end(self, out: list[Any]) -> None:
        """An end marker alone is a cut, unless a new generation adds nothing and ends alike."""
        current, holdback = self._state.current, self._state.holdback
        cut = TransportError("The end marker came before the reply had finished.")
        if not current.parser.may_be_whole or _gives_reasons(current.route):
            raise cut
        again = self._bare if self._bare and self._bare[0] is current.route else None
        calls = [call[1] for call in current.parser.calls.values()]
        # A proxy whose upstream is down also sends the marker with nothing before it.
        if not (current.opening or calls):
            prefilled = current.step and current.step.form == "prefill"
            raise NothingAddedError(cut.problem) if again and prefilled else cut
        if again:
            self._join(out, may_add_nothing=True)
        elif current.sequel:
            # This may be the model's own end, so what is held is judged as one before it goes out.
            self._bare = current.route, holdback.draft(), calls
            self._join(out)
        text = holdback.draft()
        if again and calls == again[2] and (calls or text == again[1]):
            endpoints.bare_ends.set(keys.backend_key(current.route), True)
            return
        self._bare = current.route, text, calls
        if again and holdback.drafts_shown and not calls:
            # Each replacement has other words, so only a continuation can add nothing.
            holdback.commit_to_draft(out)
        raise cut

    def _tool_calls(self) -> list[ToolCall]:
        current = self._state.current
        try:
            return current.parser.tool_calls()
        except MALFORMED as error:
            if current.passes_through:
                return []  # The other client puts the calls together in its own way.
            raise malformed(
                current.route.dialect, str(list(current.parser.calls.values()))
            ) from error


def _gives_reasons(route: Route) -> bool:
    return bool(endpoints.gives_reasons.get(keys.open_key(route)))


def _is_known_to_end_bare(route: Route) -> bool:
    return not _gives_reasons(route) and bool(endpoints.bare_ends.get(keys.backend_key(route)))


def _check_limit(current: Generation) -> None:
    allowed = current.step.allowed_repeat if current.step else None
    if allowed is None or current.parser.outcome is not Outcome.LIMITED:
        return
    repeated = current.joiner.repeated() if current.joiner else current.repeated
    if repeated > allowed + MIN_OVERLAP:
        raise LimitSpentError("The model started over, and spent its token limit on the repeat.")
