"""A chat endpoint that stands in for another format: its dialect, its parser and its writer."""

from __future__ import annotations

import json
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from resumable.dialects._chat_events import ChatParser
from resumable.dialects._ends import Outcome
from resumable.dialects._forms import as_stream
from resumable.dialects._json import dig
from resumable.dialects._parser import TextRun
from resumable.dialects.base import ANSWER, REFUSAL, Dialect, Frame, Json, Parser, ToolCall
from resumable.dialects.openai_chat import OpenAIChat
from resumable.wire.event import Event
from resumable.wire.messages import Request


class Counts(NamedTuple):
    """The tokens of a chat's usage. The cached and the reasoning ones are among the first two."""

    input: int = 0
    output: int = 0
    cached: int = 0
    reasoning: int = 0


class Translation(NamedTuple):
    """All that is particular to one of the callers' formats."""

    request: Callable[[Json], Json]
    """Makes the chat body, without its model. Raises `UncarriedError`."""
    writer: type[Transcriber]
    usage: Callable[[Counts], Json]
    reasons: dict[Outcome, str]
    call_reason: str
    refusal_reason: str
    call_prefix: str
    parses_arguments: bool = False
    """The format has a call's arguments as an object, and not as text."""


class TranslatedChat(OpenAIChat):
    """It is asked as a chat, and its replies are for the caller whose body is `asked`."""

    def __init__(self, translation: Translation, caller: Dialect, asked: Json) -> None:
        self.output_paths = caller.output_paths  # type: ignore[misc, assignment]
        self._translation = translation
        self._asked = asked

    def parser(self, body: Json) -> Parser:
        return TranslatedParser(self._translation, self._asked, str(body.get("model")))

    def prepare(self, request: Request) -> Request:
        return as_stream(self.name, request)


class TranslatedParser(ChatParser):
    """Reads chat chunks, and gives the usage, finish reason and calls in the caller's terms.

    A frame that will make no event waits, so that what was released always ends in an open text.
    """

    streams_calls = False

    def __init__(self, translation: Translation, asked: Json, model: str) -> None:
        super().__init__(choices=1)
        self.translation = translation
        self.asked = asked
        self.asked_model = model
        self._has_words = self._refused = False
        self._salt = uuid.uuid4().hex[:20]

    def parse(self, event: Event) -> Frame | None:
        earlier = self.usage
        if not (frame := super().parse(event)):
            return None
        frame.translator = self
        if self.usage and self.usage is not earlier:
            self.usage = self.translation.usage(_counts(self.usage))
        self._refused = self._refused or REFUSAL in frame.texts
        if self.outcome:
            self.finish_reason = self.reason()
        words = frame.texts.get(ANSWER, "") + frame.texts.get(REFUSAL, "")
        self._has_words = self._has_words or bool(words.strip())
        if not (words and self._has_words):
            frame.wait_for_text()
            self.more_text = None
        return frame

    def read_run(self, events: list[Event], start: int) -> TextRun | None:
        if run := super().read_run(events, start):
            run.translator = self
        return run

    def transcriber(self, *, opened: bool = False, goes_on: str | None = None) -> Transcriber:
        """For a stream that may have `opened`, and may be inside a block of the track `goes_on`."""
        return self.translation.writer(self, opened, goes_on)

    def reason(self) -> str:
        """Why it ended, in the caller's word. A word that we do not know stays as it is."""
        outcome, translation = self.outcome or Outcome.FINISHED, self.translation
        if outcome is Outcome.FINISHED and self.calls:
            return translation.call_reason
        if outcome is Outcome.FINISHED and self._refused:
            return translation.refusal_reason
        return translation.reasons.get(outcome) or str(self.finish_reason)

    def tool_calls(self) -> list[ToolCall]:
        """The ids are ours, since servers repeat theirs, or give some that the first rejects."""
        calls, prefix = super().tool_calls(), self.translation.call_prefix + self._salt
        for call in calls if self.translation.parses_arguments else ():
            if not isinstance(json.loads(call.arguments, strict=False), dict):
                raise ValueError("a call whose arguments are no object")
        return [call._replace(id=f"{prefix}{n:04x}") for n, call in enumerate(calls)]


class Transcriber(ABC):
    """Writes one generation's released frames as frames that hold the caller's events.

    Text is written as it comes, and the calls at the end, when they are known to be whole.
    Reasoning is not written. It has no signature, so the first vendor would reject the next turn.
    """

    def __init__(self, parser: TranslatedParser, opened: bool, goes_on: str | None) -> None:
        self.parser = parser
        self._goes_on = goes_on
        self._opened = opened
        self._track: str | None = None
        self._space = ""
        """Whitespace that no word has followed yet. Anthropic rejects a block of that alone."""

    @abstractmethod
    def open(self) -> list[Event]:
        """Begin the stream."""

    @abstractmethod
    def begin_text(self, track: str) -> list[Event]:
        """Begin a block of the answer or of a refusal."""

    @abstractmethod
    def add_text(self, text: str) -> Event:
        """Add to that block."""

    @abstractmethod
    def end_text(self) -> list[Event]:
        """End that block."""

    @abstractmethod
    def call(self, call: ToolCall) -> list[Event]:
        """A whole call."""

    @abstractmethod
    def close(self, reason: str, usage: Json) -> list[Event]:
        """End the stream."""

    def write(self, frame: Frame) -> list[Frame]:
        """The frames that stand for one of the chat's."""
        if type(frame) is TextRun and frame.track == self._track:
            events = [self.add_text(piece) for piece in frame.pieces]
            return [TextRun(events, frame.track, frame.pieces, thinking=False)]
        frames = []
        for track in (ANSWER, REFUSAL):
            if not (text := frame.texts.get(track)):
                continue
            if track != self._track:
                text, self._space = self._space + text, ""
                if text.isspace() and track != self._goes_on:
                    self._space = text
                    continue
                frames += [Frame(event, {}) for event in self._change_to(track)]
            frames.append(Frame(self.add_text(text), {track: text}))
        return frames

    def finish(self) -> list[Frame]:
        """The last frames, once the reply is whole."""
        parser, events = self.parser, self._change_to(None)
        for call in parser.tool_calls():
            events += self.call(call)
        events += self.close(parser.reason(), parser.usage or parser.translation.usage(Counts()))
        return [Frame(event, {}) for event in events]

    @property
    def model(self) -> str:
        """The model that writes."""
        return self.parser.model or self.parser.asked_model

    def _change_to(self, track: str | None) -> list[Event]:
        events = self.end_text() if self._track else [] if self._opened else self.open()
        beginning = self.begin_text(track) if track else []
        if track != self._goes_on:
            events += beginning
        self._track, self._goes_on, self._opened = track, None, True
        return events


def new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex


def _counts(usage: Json) -> Counts:
    counts = (
        usage.get("prompt_tokens"),
        usage.get("completion_tokens"),
        dig(usage, "prompt_tokens_details", "cached_tokens"),
        dig(usage, "completion_tokens_details", "reasoning_tokens"),
    )
    return Counts(*(count if type(count) is int else 0 for count in counts))
