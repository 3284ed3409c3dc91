"""OpenAI Responses: its requests, its events, and its background jobs."""

from __future__ import annotations

from collections import defaultdict
from typing import Any
from urllib.parse import urlencode

from resumable.dialects import _plain
from resumable.dialects._jobs import BackgroundJob
from resumable.dialects._json import dig, given, listed, paired, posted_object, text_of, typed_event
from resumable.dialects._responses_events import (
    TERMINAL,
    TRACKS,
    ResponsesSplicer,
    events_of,
    texts_in,
)
from resumable.dialects._unsigners import ResponsesUnsigner
from resumable.dialects.base import (
    ANSWER,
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
from resumable.errors import DivergedError
from resumable.wire._status import provider_error
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_FAILED, Request

_FUNCTION_CALLS = ("function_call", "custom_tool_call")
_OTHER_CLIENT_CALLS = (
    *("local_shell_call", "apply_patch_call", "computer_call", "shell_call"),
    "mcp_approval_request",
)
_ARGUMENTS = ("response.function_call_arguments", "response.custom_tool_call_input")


class OpenAIResponses(Dialect):
    """`POST /responses`."""

    name = "openai_responses"
    paths = ("/responses",)
    limit_paths = (("max_output_tokens",),)
    least_limit = 16
    output_paths = (("output_tokens",), ("total_tokens",))
    pairs_items = True

    def parser(self, body: Json) -> Parser:
        return _ResponsesParser()

    def splicer(self, written: list[Event]) -> Splicer:
        return ResponsesSplicer(written)

    def unsigner(self, body: Json) -> Unsigner:
        return ResponsesUnsigner()

    def unfold(self, answer: Json) -> list[Json]:
        return [{"type": f"response.{answer.get('status') or 'completed'}", "response": answer}]

    def heartbeat(self, first: Event, last: Event | None) -> Event | None:
        # OpenAI's own event, which its SDK takes for a kind of delta. A new number would be a
        # cursor that the server does not know.
        if last:
            return typed_event("keepalive", delta="", **given(last.json(), "sequence_number"))
        return first if first.json().get("type", first.event) == "response.created" else None

    def traits(self, body: Json) -> Traits:
        structured = dig(body, "text", "format", "type") not in (None, "text")
        return Traits.of(body, body, structured=structured)

    def prompt(self, body: Json, text: str, message: str) -> None:
        asked = body.get("input") or []
        body["input"] = [
            *([{"role": "user", "content": asked}] if isinstance(asked, str) else asked),
            {"role": "assistant", "content": text},
            {"role": "user", "content": message},
        ]

    def job(self, request: Request, generation: str) -> Job | None:
        # Servers that cannot resume send sequence numbers too, so only the request tells.
        if not (body := posted_object(request)).get("background"):
            return None
        # A reading does not inherit the `include` of the request that began the job.
        include = urlencode({"include[]": listed(body.get("include"))}, doseq=True)
        return BackgroundJob(request, generation, "starting_after", events_of, include)

    def failure(self, message: str) -> Event:
        return self.error_event({"code": STREAM_FAILED, "message": message})

    def error_event(self, error: Any) -> Event:
        # Declared flat, but the SDK raises only on a nested error.
        error = error if isinstance(error, dict) else {"message": error}
        flat = {key: error.get(key) for key in ("code", "message", "param")}
        return typed_event("error", **flat, error=error)


class _ResponsesParser(JsonParser):
    """Text counts from the deltas. What they lack is taken from the closing events, at the end."""

    streams_calls = True

    def __init__(self) -> None:
        super().__init__()
        self._said: dict[str, list[str]] = defaultdict(list)
        self._closed_parts: list[str] = []
        self._closed_items: list[Json] = []
        self._opening = ""
        """Text that a part began with, before any delta."""

    def parse_object(self, data: Json, kind: str, frame: Frame) -> Frame | None:
        if isinstance(number := data.get("sequence_number"), int):
            if self.resumed and isinstance(self.cursor, int) and number <= self.cursor:
                return None
            self.cursor = number
        slot = data.get("output_index", data.get("item_id") or dig(data, "item", "id"))
        if not kind.startswith("response."):
            frame.opaque = True
        elif kind in TRACKS:
            self._read_text(kind, text_of(data.get("delta")), frame)
        elif kind.startswith(_ARGUMENTS):
            frame.blocks = True
            if kind.endswith(".delta"):
                self.calls.add(slot, arguments=data.get("delta"))
            else:
                self.calls.close(slot, "", "", data.get("arguments", data.get("input")))
        elif item := data.get("item"):
            self._read_item(slot, item, kind.endswith(".added"), frame)
        elif kind == "response.output_text.done":
            self._closed_parts.append(text_of(data.get("text")))
        elif kind == "response.content_part.added" and dig(data, "part", "type") == "output_text":
            self._opening = text_of(data["part"].get("text"))
        elif (response := data.get("response") or {}) or kind in TERMINAL:
            frame.opens = kind == "response.created"
            if frame.opens or not self.generation:
                self.note_name(frame, response.get("id"))
            self.model = self.model or str(response.get("model") or "")
            if kind in TERMINAL:
                self._finish(kind, response, frame)
        return None if self.failure else frame

    def _read_text(self, kind: str, text: str, frame: Frame) -> None:
        track, opening = TRACKS[kind], self._opening
        if not text:
            return
        if track == ANSWER and opening:
            self._opening = ""
            if not (opening.startswith(text) or text.startswith(opening)):
                text = opening + text
        frame.texts[track] = text
        said, decode = self._said[track], _plain.responses()
        said.append(text)

        def text_in(data: str) -> str | None:
            event = decode(data)
            if event.type != kind or self.resumed or self.failure:
                return None
            if event.sequence_number is not None:
                self.cursor = event.sequence_number
            said.append(event.delta)
            return said[-1]

        self.more_text = track, text_in

    def _read_item(self, slot: Any, item: Json, added: bool, frame: Frame) -> None:
        kind = item.get("type")
        self.thinking = added and kind == "reasoning"
        if kind in _FUNCTION_CALLS:
            frame.blocks = True
            (self.calls.open if added else self.calls.close)(slot, *_call_in(item))
        elif kind in _OTHER_CLIENT_CALLS or item.get("execution") == "client":
            frame.blocks = self.acts = True
        elif added:
            self._opening = texts_in([item]).get(ANSWER, self._opening)
        else:
            self._closed_items.append(item)

    def _finish(self, kind: str, response: Json, frame: Frame) -> None:
        self.usage = dict(response.get("usage") or {}) or None
        status = TERMINAL[kind]
        if response.get("status") in ("failed", "cancelled", "incomplete"):
            status = response["status"]
        if status in ("failed", "cancelled") or dig(response, "error", "message"):
            if response.get("error"):
                raise provider_error(response["error"])
            # Azure gives the reason in the next event.
            self.failure = provider_error(f"The response was {status}.")
            return
        output = listed(response.get("output"))
        closing = {ANSWER: "".join(self._closed_parts) or self._opening}
        for track, whole in (closing | texts_in(self._closed_items) | texts_in(output)).items():
            if rest := self._missing(track, whole):
                frame.texts[track] = rest
        calls = [item for item in output if item.get("type") in _FUNCTION_CALLS]
        if len(calls) >= len(self.calls) and all(_call_in(item)[2] for item in calls):
            self.calls.clear()
            for item in calls:
                self.calls.open(None, *_call_in(item))
        else:
            for item in calls:
                self.calls.close(item.get("id"), *_call_in(item))
        self.note(False, dig(response, "incomplete_details", "reason") or status)
        self.mark_end()

    def _missing(self, track: str, whole: str) -> str:
        """What the closing events have that the deltas had not."""
        seen = paired("".join(self._said[track]))
        if whole.strip() in ("", seen.strip()) or (seen and track != ANSWER):
            return ""
        if self.resumed and seen:
            raise DivergedError(
                "The response's final text is not what its events added up to, so the "
                "reconnect lost or repeated some."
            )
        if whole.startswith(seen):
            return whole[len(seen) :]
        if seen in whole:
            raise ValueError("text that belongs before what the deltas gave")
        return ""


def _call_in(item: Json) -> tuple[Any, Any, Any]:
    return item.get("call_id"), item.get("name"), item.get("arguments", item.get("input"))
