"""Reading one generation's events, and the rules by which its end is proven.

A reply is whole only on evidence. A finish reason is such evidence, unless content follows it, or
the server puts one on every chunk, or no output came before it. An end marker with no reason before
it proves little, since proxies add one when their upstream dies.
"""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from resumable.dialects._calls import OPENS, Calls, ToolCall, are_whole, breaks_off, whole_calls
from resumable.dialects._ends import Outcome, outcome_of
from resumable.dialects._json import Json, paired, with_data
from resumable.dialects._usage import all_zero, estimate, size_of
from resumable.errors import ProviderError
from resumable.wire._status import provider_error
from resumable.wire.event import HEARTBEATS, SILENT, Event

ANSWER, REASONING, REFUSAL = "text", "reasoning", "refusal"
"""The tracks of a reply. Those of a second choice are `text.1` and so on."""
CALLS = "calls"
"""The track of tool calls, under `live_tools`."""
DONE = "[DONE]"

_CUT_SHORT = (Outcome.LIMITED, Outcome.FILTERED)
_TIME = re.compile(r"(?<![0-9a-zA-Z])[0-9]{10,13}$")


class Origin(NamedTuple):
    """How the generation of a frame was asked for."""

    shares_signatures: bool
    """What its server has signed is good at the endpoint that the caller asked."""
    form: str
    """That of its `Regeneration`. It is empty if the messages were not changed."""
    is_replay: bool


@dataclass(eq=False)
class Frame:
    """One of a provider's events, with what it adds to the reply.

    Args:
        event: The event as it came.
        texts: New text by track. No value is empty.
        blocks: Neither this nor anything after it is released until the generation has finished.
        opens: Only the start of a generation looks like this.
        opaque: The event is an end marker, or of an unknown kind. A splicer never sees it.
    """

    event: Event
    texts: dict[str, str]
    blocks: bool = False
    opens: bool = False
    opaque: bool = False
    name = ""
    """The provider's id for the generation, if this event has one."""
    renamed: Literal["no", "once", "after_many", "by_clock"] = "no"
    """Whether the name differs from that of the one event before, or of all the many before, or
    is made from the time, and so must change."""
    thinking = False
    """It is inside a block of reasoning. The parser's `thinking` is copied here."""
    call_text: str | None = None
    """Under `live_tools`, what it adds to the calls' track, if it is about a call."""
    waits = False
    """It ends in half a character, or begins a call, so it is released only with the next text."""
    joins = False
    """It is the first frame after a seam."""
    skipped = 0
    """On a frame that joins, the characters of its generation's answer that the seam dropped."""
    trimmed = False
    """`texts` differs from the event's own text, because a seam ran through it."""
    origin: Origin | None = None
    """Set on a generation's first frames, and on those that may follow a seam."""
    translator: Parser | None = None
    """The parser that made it, if its event is not in the caller's format."""

    def as_opaque(self) -> Frame:
        """Mark it so, and return it."""
        self.opaque = True
        return self

    def wait_for_text(self) -> None:
        """Have it released only with the next text, or at the end."""
        self.waits = True

    def as_live_call(self) -> None:
        """Let a call's frame go as text does. All but a further piece of arguments waits."""
        self.blocks = self.thinking = False
        self.waits = self.waits or not self.call_text or OPENS in self.call_text
        if self.call_text:
            self.texts[CALLS] = self.call_text

    def trim_to(self, texts: dict[str, str]) -> None:
        """Keep only this of its texts."""
        texts = {track: text for track, text in texts.items() if text}
        self.texts, self.trimmed = texts, self.trimmed or texts != self.texts

    def came_from(self, origin: Origin) -> None:
        """Note its generation, since it may be written when another is the current one."""
        self.origin = origin

    def restate(self, data: Json) -> None:
        """Give its event this data."""
        self.event = with_data(self.event, data)

    def follow_seam(self, skipped: int) -> None:
        """Make it the first frame after a seam."""
        self.joins, self.skipped = True, skipped


class TextRun(Frame):
    """Events in a row that each add a piece to one track and do nothing else, as most do."""

    def __init__(self, events: list[Event], track: str, pieces: list[str], thinking: bool) -> None:
        self.events = events
        self.track = track
        self.pieces = pieces
        self.thinking = thinking
        self.event = events[-1]
        self.texts = {track: "".join(pieces)}

    def frames(self) -> list[Frame]:
        """A frame for each event."""
        frames = [Frame(e, {self.track: t}) for e, t in zip(self.events, self.pieces, strict=True)]
        for frame in frames:
            frame.thinking, frame.translator = self.thinking, self.translator
        return frames


class Parser(ABC):
    """Reads the events of one generation. Only `parse` is required.

    Say how the generation ends by calling `note` and `mark_end`, which apply the rules that all
    dialects share. Or set `finished` and `ended` yourself.
    """

    finished = False
    """The content is whole, so a cut from now on loses only metadata."""
    ended = False
    """Nothing can follow. If it is not also `finished`, the end marker came with no proof."""
    truncated = False
    """A limit or a filter stopped it short."""
    outcome: Outcome | None = None
    finish_reason: str | None = None
    failure: ProviderError | None = None
    """The generation has failed, and a later event may still say why."""
    understood = False
    """Some event was of this format."""
    had_content = False
    thinking = False
    acts = False
    """The generation asks the caller to act, in a way that `calls` cannot hold."""
    streams_calls = False
    """Arguments come in fragments, and the dialect's splicer can trim those."""
    usage: Json | None = None
    generation = ""
    """The provider's id for it."""
    model = ""
    software = ""
    cursor: int | str | None = None
    """Where a `Job` resumes."""
    resumed = False
    """Events come from a second connection."""
    opens_once = True
    """Only the first event of a generation ever looks like an opening."""
    has_openings = True
    """An opening can be told from other events. If not, a new name is the only sign of one."""
    more_text: tuple[str, Callable[[str], str | None]] | None = None
    """A track, and a quick way to read an event's data if it is only one more piece of that.
    It may return nothing or raise `ValueError`, and then `parse` gets the event."""

    def __init__(self, choices: int = 1) -> None:
        self.calls = Calls()
        """For each tool call: its id, its name, and the fragments of its arguments."""
        self._kind = ""
        """The name of the event that `parse` was last given."""
        self._call_news: list[str] = []
        self._halves: dict[str, str] = {}
        self._choices = choices
        self._started: set[int] = set()
        self._stopped: set[int] = set()
        self._ever_stopped: set[int] = set()
        self._reasons_are_final: bool | None = None
        self._usage_closes = self._name_varies = self._marked = False
        self._name, self._named = "", 0
        self._had_output = False
        self._pieces = self._size = 0

    @abstractmethod
    def parse(self, event: Event) -> Frame | None:
        """Return `None` for a heartbeat or a repeat. Raise `ProviderError` for an error.

        An event of the wrong shape may raise what it will, such as `KeyError`.
        """

    def read(self, event: Event) -> Frame | None:
        """Parse an event, and complete its frame from what the parser then knows."""
        self._kind, self.more_text = event.event, None
        if not (frame := self.parse(event)):
            return None
        self.understood = self.understood or not frame.opaque
        self.had_content = self.had_content or frame.blocks or bool(frame.texts)
        frame.thinking = self.thinking
        for text in frame.texts.values():
            self._pieces += 1
            self._size += size_of(text)
        if self._call_news and not self.ended:
            frame.call_text = "".join(self._call_news)
            self._call_news.clear()
        if frame.texts or self._halves:
            self._keep_characters_whole(frame)
        return frame

    def read_run(self, events: list[Event], start: int) -> TextRun | None:
        """The events from `start` on that `more_text` can read, if there are any."""
        assert self.more_text
        (track, text_in), kind, pieces = self.more_text, self._kind, []
        try:
            for at in range(start, len(events)):
                if (event := events[at]).event != kind or not (piece := text_in(event.data)):
                    break
                pieces.append(piece)
        except (ValueError, RecursionError):
            pass
        if not pieces:
            return None
        run = TextRun(events[start : start + len(pieces)], track, pieces, self.thinking)
        self._pieces += len(pieces)
        self._size += len(text) if (text := run.texts[track]).isascii() else size_of(text)
        return run

    @property
    def output_tokens(self) -> int:
        """An estimate for all that has been read."""
        parts = [part for call in list(self.calls.values()) for part in call[1:]]
        return estimate(self._pieces, self._size) + estimate(len(parts), sum(map(size_of, parts)))

    @property
    def never_ran(self) -> bool:
        """It has said nothing and counted nothing, not even its prompt."""
        return not (self.had_content or self.calling or self.truncated) and all_zero(self.usage)

    @property
    def calling(self) -> bool:
        """Whether a tool call has begun."""
        return bool(self.calls) or self.acts

    def tell_calls(self) -> None:
        """From now on, give each frame about a call its `call_text`, if the format allows it."""
        if self.streams_calls:
            self.calls.news = self._call_news

    def note_resume(self) -> None:
        """The next events come from another connection."""
        self.resumed = True

    def rewind(self) -> None:  # noqa: B027 (optional)
        """The next events come from a `Job`, and are those after the `cursor`."""

    def note_name(self, frame: Frame, name: object) -> None:
        """Record the id that an event gives its generation."""
        frame.name = str(name or "")
        if not frame.name or self._name_varies:
            return
        if self._name in ("", frame.name):
            self._named += 1
        elif self.had_content:
            # Some servers make a new id for each chunk, or one from the clock.
            self._name_varies, frame.renamed = True, "after_many" if self._named > 1 else "once"
            if _TIME.search(frame.name):
                frame.renamed = "by_clock"
        else:
            self._named = 1
        self._name = frame.name
        self.generation = self.generation or frame.name

    def name_is_settled(self, frame: Frame) -> bool:
        """Where each event has an id, the second shows whether that is steady."""
        return frame.renamed == "no" and (self._named != 1 or self._name_varies)

    def note(self, content: object, reason: object = None, choice: int = 0) -> None:
        """Record whether an event had content, and its finish reason. Raises if that failed."""
        outcome = outcome_of(reason) if reason else None
        if outcome in (Outcome.FAILED, Outcome.INVALID):
            message = f"The generation ended with {reason!r}."
            raise provider_error(message, transient=outcome is Outcome.FAILED)
        self._started.add(choice)
        if content:
            self._usage_closes, self._had_output = False, True
            if choice in self._stopped:
                self._stopped.discard(choice)
                self._reasons_are_final = False
        if self._reasons_are_final is None and not (content and outcome):
            self._reasons_are_final = True
        if outcome:
            # Proxies close a stream with a `stop` of their own, whatever reason came before.
            settled = choice in self._stopped and self.outcome in _CUT_SHORT
            self._stopped.add(choice)
            self._ever_stopped.add(choice)
            if not (choice or settled):
                self.outcome, self.finish_reason = outcome, str(reason)
                self.truncated = outcome is not Outcome.FINISHED
        self.finished = bool(self._reasons_are_final) and self._stopped_for_a_reason

    @property
    def stopped(self) -> bool:
        """Whether every choice has given a finish reason, and no content since."""
        return len(self._stopped) >= max(self._choices, len(self._started))

    @property
    def _stopped_for_a_reason(self) -> bool:
        """Some servers say `stop` before they have begun. Only the stream's end bears that out."""
        return self.stopped and (self._had_output or self.truncated)

    @property
    def may_linger(self) -> bool:
        """Whether only metadata is likely to follow, so that it is not worth a long wait."""
        unrefuted = self._reasons_are_final is None and self._stopped_for_a_reason
        return self.finished or unrefuted or self.failure is not None

    def note_closing_usage(self) -> None:
        """The server has sent its final counts, which a proxy whose upstream died cannot."""
        self._usage_closes = True

    def mark_end(self) -> None:
        """The format's end marker has come."""
        if self._started == self._ever_stopped == {0}:  # Many servers ignore `n`.
            self._choices = 1
        reasons = len(self._ever_stopped) >= max(self._choices, len(self._started))
        by_usage = self._usage_closes and not self._ever_stopped and not breaks_off(self.calls)
        self.finished = self._stops_here() or by_usage or (reasons and are_whole(self.calls))
        self.ended = self._marked = True

    @property
    def may_be_whole(self) -> bool:
        """The end marker came with no finish reason at all, which is how a few servers end."""
        return self._marked and not self._ever_stopped and are_whole(self.calls)

    def end(self) -> None:
        """The body ended, and HTTP framing shows that it was not cut."""
        self.finished = self.finished or self._stops_here()

    def _stops_here(self) -> bool:
        """A reason that the server also gives in mid-reply does not vouch for half a call."""
        trusted = self._reasons_are_final is not False or self.truncated
        return self.stopped and (trusted or not breaks_off(self.calls))

    def _keep_characters_whole(self, frame: Frame) -> None:
        """JavaScript servers split a character between two pieces. Its first half moves on."""
        for track, text in list(frame.texts.items()):
            if text.isascii() and track not in self._halves:
                continue
            joined = self._halves.pop(track, "") + text
            if "\ud800" <= joined[-1] <= "\udbff":
                joined, self._halves[track] = joined[:-1], joined[-1]
                frame.wait_for_text()
            frame.trim_to(frame.texts | {track: paired(joined)})
        if self._halves:
            self.more_text = None

    def tool_calls(self) -> list[ToolCall]:
        """The calls, without any that a limit or a filter left unfinished."""
        return whole_calls(self.calls, stopped_short=self.truncated)


class JsonParser(Parser):
    """A parser for events that are JSON objects. It skips heartbeats, nulls and unknown events."""

    def parse(self, event: Event) -> Frame | None:
        text = event.data
        if event.event in SILENT or (len(text) < 16 and text.strip() in _NOTHING):
            return None
        frame = Frame(event, {})
        if text.startswith(DONE):
            self.mark_end()
            return frame.as_opaque()
        try:
            data = event.json()
        except ValueError:
            if event.event == "error":
                raise provider_error(text) from None
            if event.event == "message" or text.lstrip().startswith("{"):
                raise  # It may be content that was damaged on the way.
            data = None
        if not isinstance(data, dict):
            if event.event == "error":
                raise provider_error(data)
            if isinstance(data, list) and any(map(self._is_of_the_format, data)):
                raise ValueError("the format's events, wrapped in a list")
            return frame.as_opaque()
        kind = data.get("type") or event.event
        if data.get("error") or kind == "error" or event.event == "error":
            raise self.error(data.get("error") or data)
        if isinstance(kind, str) and kind in HEARTBEATS:
            return None
        return self.parse_object(data, kind, frame)

    @abstractmethod
    def parse_object(self, data: Json, kind: str, frame: Frame) -> Frame | None:
        """Fill in the frame and return it. Set `opaque` on it if the event is unknown."""

    def error(self, error: Any) -> ProviderError:
        """The error for what the provider sent as one."""
        return provider_error(error)

    def _is_of_the_format(self, value: object) -> bool:
        frame = self.parse(Event(json.dumps(value))) if isinstance(value, dict) else None
        return bool(frame and not frame.opaque)


_NOTHING = HEARTBEATS | {""}


def track_of(name: str, choice: int) -> str:
    """The name of a choice's track."""
    return f"{name}.{choice}" if choice else name
