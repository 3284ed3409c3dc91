"""Gemini's Interactions API: its requests, its events, and its background runs."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from resumable.dialects import _plain
from resumable.dialects._blocks import BlockSplicer, Role
from resumable.dialects._bodies import is_deterministic
from resumable.dialects._jobs import RUNNING, BackgroundJob
from resumable.dialects._json import dig, listed, posted_object, text_of, with_data
from resumable.dialects._tools import demands_call, side_effects
from resumable.dialects._unsigners import InteractionUnsigner
from resumable.dialects.base import (
    ANSWER,
    REASONING,
    Dialect,
    Frame,
    Job,
    Json,
    JsonParser,
    Parser,
    Splicer,
    Traits,
    Unsigner,
)
from resumable.errors import DivergedError, ProviderError, TransportError
from resumable.wire._status import provider_error
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_FAILED, Request

_ROLES: dict[str, Role] = {
    "interaction.created": "opening",
    "interaction.status_update": "opening",
    "step.start": "start",
    "step.delta": "delta",
    "step.stop": "stop",
    "interaction.completed": "other",
}
_MEDIA = ("image", "audio", "video", "document")
_TRANSIENT = re.compile(r"timeout|deadline|unavailable|internal|overloaded|exhausted", re.I)
_TRANSIENT_CODES = (4, 8, 13, 14)
"""The same as gRPC numbers them."""


class GeminiInteractions(Dialect):
    """`POST /v1beta/interactions`."""

    name = "gemini_interactions"
    paths = ("/interactions",)
    limit_paths = (("generation_config", "max_output_tokens"),)
    seed_path = ("generation_config", "seed")
    output_paths = (("total_output_tokens",), ("total_tokens",))

    def parser(self, body: Json) -> Parser:
        return _InteractionParser(background=bool(body.get("background")))

    def splicer(self, written: list[Event]) -> Splicer:
        return _InteractionSplicer(written)

    def unsigner(self, body: Json) -> Unsigner:
        return InteractionUnsigner()

    def unfold(self, answer: Json) -> list[Json]:
        return [{"interaction": answer}, *(event.json() for event in _events_of(deepcopy(answer)))]

    def heartbeat(self, first: Event, last: Event | None) -> Event | None:
        if not (name := dig(first.json(), "interaction", "id")):
            return None
        update = _event("interaction.status_update", interaction_id=name, status="in_progress")
        return update if last else first

    def traits(self, body: Json) -> Traits:
        config, formats = body.get("generation_config"), listed(body.get("response_format"))
        hosted = "a hosted environment" if body.get("environment") else ""
        return Traits(
            side_effects=side_effects(body) or hosted,
            deterministic=is_deterministic(config),
            call_required=demands_call(body | {"tool_choice": dig(config, "tool_choice")}),
            structured=any(format_ != {"type": "text"} for format_ in formats),
            promptable=not body.get("continuation_token"),
        )

    def prompt(self, body: Json, text: str, message: str) -> None:
        given = body.get("input") or []
        steps = [{"type": "text", "text": given}] if isinstance(given, str) else listed(given)
        if steps and all(step.get("type") in ("text", *_MEDIA) for step in steps):
            steps = [{"type": "user_input", "content": steps}]
        turns = {"model_output": text, "user_input": message}
        body["input"] = steps + [
            {"type": kind, "content": [{"type": "text", "text": said}]}
            for kind, said in turns.items()
        ]

    def job(self, request: Request, generation: str) -> Job | None:
        job = BackgroundJob(request, generation, "last_event_id", _events_of)
        return job if posted_object(request).get("background") else None

    def failure(self, message: str) -> Event:
        return self.error_event({"code": STREAM_FAILED, "message": message})

    def error_event(self, error: Any) -> Event:
        return _event("error", error=error if isinstance(error, dict) else {"message": error})


class _InteractionParser(JsonParser):
    """Not every event has an id, so a resume brings again those that came after the last one.

    They are known by their content, since a server may split the same text at other places.
    """

    streams_calls = True

    def __init__(self, *, background: bool) -> None:
        super().__init__()
        self._background = background
        self._log: list[tuple[Any, str]] = []
        """What each event of a background run said, and in which place."""
        self._before_cursor = 0
        self._repeats: dict[Any, str] = {}
        """By place, what this connection may still say again."""

    def rewind(self, start: int | None = None) -> None:
        said = defaultdict(list)
        for place, piece in self._log[self._before_cursor if start is None else start :]:
            said[place].append(piece)
        self._repeats = {place: "".join(pieces) for place, pieces in said.items()}

    def parse_object(self, data: Json, kind: str, frame: Frame) -> Frame | None:
        kind, index = data.get("event_type", kind), data.get("index")
        if kind not in _ROLES:
            return frame.as_opaque()
        if self._background and self._is_repeat(kind, data, frame):
            return None
        if kind == "step.delta":
            self._read_part(index, data.get("delta") or {}, frame)
            if ANSWER in frame.texts and not self._background:  # A job's events move its cursor.
                decode = _plain.interactions()
                self.more_text = ANSWER, lambda data: decode(data).delta.text
        elif kind == "step.start":
            self._start_step(index, data.get("step") or {}, frame)
        elif kind == "step.stop":
            self.thinking = False
        elif interaction := data.get("interaction"):
            frame.opens = kind == "interaction.created"
            self.note_name(frame, interaction.get("id") if frame.opens else "")
            self.model = self.model or str(interaction.get("model") or "")
            if kind == "interaction.completed":
                self._finish(interaction)
                return frame
        self.note(frame.texts or frame.blocks)
        return frame

    def error(self, error: Any) -> Any:
        code = str(dig(error, "code"))
        failure: ProviderError = provider_error(
            error, transient=bool(_TRANSIENT.search(code)) or None
        )
        # A background run outlives a stream that has timed out.
        return (
            TransportError(failure.problem) if self._background and failure.transient else failure
        )

    def _is_repeat(self, kind: str, data: Json, frame: Frame) -> bool:
        """Also trims an event that is a repeat in part, and moves the cursor."""
        if kind == "interaction.created" and self._log:  # The server has ignored the cursor.
            self.rewind(0)
        delta = data.get("delta") or {}
        place, (holder, key) = (kind, data.get("index"), delta.get("type")), _text_in(delta)
        piece = text_of(holder.get(key)) if key else f"{json.dumps(delta, sort_keys=True)}\n"
        expected = self._repeats.pop(place, "")
        if not key:  # Such an event comes again whole, or not at all.
            new, rest = "" if piece in expected else piece, expected.replace(piece, "", 1)
        elif piece.startswith(expected) or expected.startswith(piece):
            new, rest = piece[len(expected) :], expected[len(piece) :]
        else:
            raise DivergedError("The resumed interaction says something else than before.")
        if rest:
            self._repeats[place] = rest
        if new:
            self._log.append((place, new))
        if new and new != piece:
            holder[key] = new
            frame.event = with_data(frame.event, data)
        if data.get("event_id") and not self._repeats:
            self.cursor, self._before_cursor = str(data["event_id"]), len(self._log)
        self.cursor = self.cursor or ""
        return bool(piece) and not new

    def _start_step(self, index: Any, step: Json, frame: Frame) -> None:
        if step.get("type") == "model_output" and (error := step.get("error")):
            raise provider_error(error, transient=dig(error, "code") in _TRANSIENT_CODES or None)
        self.thinking = step.get("type") == "thought"
        self.calls.vacate(index)
        if step.get("type") == "function_call":
            self.calls.open(index, step.get("id"), step["name"], step.get("arguments") or "")
            frame.blocks = True
        elif step.get("type") in ("model_output", "thought"):
            for part in listed(step.get("content") or step.get("summary")):
                self._read_part(index, part, frame)

    def _read_part(self, index: Any, part: Json, frame: Frame) -> None:
        holder, key = _text_in(part)
        if key == "arguments" and self.calls.holds(index):
            self.calls.add(index, arguments=holder.get(key))
            frame.blocks = True
        elif key == "text" and (text := text_of(holder.get(key))):
            track = REASONING if self.thinking or holder is not part else ANSWER
            frame.texts[track] = frame.texts.get(track, "") + text
        elif part.get("type") in _MEDIA:  # No new generation could go on with it.
            frame.blocks = True

    def _finish(self, interaction: Json) -> None:
        status, self.usage = interaction.get("status"), interaction.get("usage") or None
        if status in RUNNING:
            raise TransportError("The stream ended while the interaction was still running.")
        if status == "cancelled":
            raise provider_error("The interaction was cancelled.", transient=False)
        self.note(False, status or "completed")
        self.mark_end()


class _InteractionSplicer(BlockSplicer):
    roles = _ROLES
    kind = "event_type"
    has_jobs = True

    def __init__(self, written: list[Event]) -> None:
        super().__init__(written)
        self._id = dig(written[0].json(), "interaction", "id")

    def answer_in(self, fields: Json) -> str:
        parts = listed(fields.get("delta") or dig(fields, "step", "content"))
        return "".join(text_of(part.get("text")) for part in parts)

    def trim(self, fields: Json, frame: Frame) -> None:
        text = "".join(frame.texts.values())
        if step := fields.get("step"):
            field = "summary" if step["type"] == "thought" else "content"
            step[field] = [{"type": "text", "text": text}] if text else []
        else:
            holder, key = _text_in(fields["delta"])
            holder[key] = text

    def adjust(self, fields: Json) -> None:
        if self._id and (own := dig(fields, "interaction", "id")) not in (None, self._id):
            # The server stores the finished interaction under its own id, not the first one's.
            fields["interaction"] |= {"id": self._id, "last_generation_id": own}
        for note in listed(dig(fields, "delta", "annotations")):
            # Offsets count bytes. What the new generation skipped was the end of the answer.
            moved = len(self.answer[: max(0, len(self.answer) - self.skipped)].encode())
            for key in note.keys() & {"start_index", "end_index"}:
                note[key] += moved


def _events_of(result: Json) -> Iterator[Event]:
    """A stream that adds up to this finished interaction."""
    steps = listed(result.pop("steps", None))
    yield _event("interaction.created", interaction=result | {"status": "in_progress"})
    kinds = [step["type"] for step in steps]
    # What the caller sent may stand before the steps of the model's own.
    sent = [n for n, kind in enumerate(kinds, 1) if kind in ("user_input", "function_result")]
    for index, step in enumerate(steps[max(sent, default=0) :]):
        deltas = []
        if step["type"] == "thought":
            summary = listed(step.pop("summary", None))
            deltas = [{"type": "thought_summary", "content": part} for part in summary]
            if signature := step.pop("signature", None):
                deltas.append({"type": "thought_signature", "signature": signature})
        for part in listed(step.pop("content", None)) if step["type"] == "model_output" else ():
            notes = part.pop("annotations", None)
            deltas += [
                part,
                *[{"type": "text_annotation_delta", "annotations": notes}] * bool(notes),
            ]
        yield _event("step.start", index=index, step=step)
        yield from (_event("step.delta", index=index, delta=delta) for delta in deltas)
        yield _event("step.stop", index=index)
    yield _event("interaction.completed", interaction=result)


def _text_in(part: Json) -> tuple[Json, str]:
    """The object and the key under which a delta has text that adds up. The key may be empty."""
    holder = part.get("content") or {} if part.get("type") == "thought_summary" else part
    return holder, {"text": "text", "arguments_delta": "arguments"}.get(holder.get("type", ""), "")


def _event(kind: str, **fields: Any) -> Event:
    return Event(json.dumps({"event_type": kind, **fields}), kind)
