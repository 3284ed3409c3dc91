"""Writes OpenAI Responses events: after a seam, and for a result that was polled.

The closing events of a part, an item and the response each repeat the whole text and the ids, and
SDKs trust them over the deltas. So after a seam all of them are rebuilt from what was written.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from resumable.dialects.base import ANSWER, REASONING, REFUSAL, Frame, Json, Splicer, dig, with_data
from resumable.errors import DivergedError
from resumable.wire.event import Event

TRACKS = {
    "response.output_text.delta": ANSWER,
    "response.refusal.delta": REFUSAL,
    "response.reasoning_text.delta": REASONING,
    "response.reasoning_summary_text.delta": REASONING,
}
TERMINAL = ("response.completed", "response.incomplete", "response.failed", "response.cancelled")

_Place = tuple[Any, str, int]
"""An item's id, which of its lists (`content` or `summary`), and the index in that."""


class ResponsesSplicer(Splicer):
    """Moves the new generation's open part onto the old one's, and what follows along with it."""

    def __init__(self, written: list[Event]) -> None:
        self._response_id: Any = None
        self._sequence = -1
        self._texts: dict[_Place, list[str]] = defaultdict(list)
        self._parts: dict[Any, dict[_Place, Json]] = defaultdict(dict)
        self._items: dict[Any, Json] = {}
        self._seen: set[tuple[str, _Place]] = set()
        self._last_text: Json = {}
        self._joined: Any = object()
        self._onto: Any = None
        self._shifts: dict[str, int] = {}
        for event in written:
            self._note(event.json())

    def rewrite(self, frame: Frame) -> list[Event]:
        data, closing = frame.event.json(), []
        if frame.joins and self._last_text:
            if frame.trimmed or data["type"] in TRACKS:
                self._join(data)
            else:
                closing = self._close_item(data)
        self._move(data)
        if frame.trimmed:
            data["delta"] = "".join(frame.texts.values())
        return closing + self._write(frame.event, data)

    def _write(self, event: Event, data: Json) -> list[Event]:
        if (data["type"] in TRACKS and not data["delta"]) or self._was_written(data):
            return []
        self._restate(data)
        if "sequence_number" in data or self._sequence >= 0:
            data["sequence_number"] = self._sequence + 1
        self._note(data)
        return [with_data(event, data)]

    def _close_item(self, data: Json) -> list[Event]:
        """The new generation adds no text, so nothing of its own ends the open item."""
        self._onto, index = self._last_text.get("item_id"), self._last_text.get("output_index", 0)
        self._shifts["output_index"] = index + 1 - data.get("output_index", 0)
        item = self._whole(self._items[self._onto]) | {"status": "completed"}
        steps = [
            {"type": f"response.{kind}", "output_index": index, **rest}
            for kind, rest in _steps_of(item)
            if kind.endswith(".done")
        ]
        return [event for step in steps for event in self._write(Event("", step["type"]), step)]

    def _join(self, data: Json) -> None:
        if data["type"] not in TRACKS or data["type"] != self._last_text.get("type"):
            raise DivergedError("The new generation has the same text, but in other parts.")
        self._joined, self._onto = data.get("item_id"), self._last_text.get("item_id")
        for key in ("output_index", "content_index", "summary_index"):
            self._shifts[key] = self._last_text.get(key, 0) - data.get(key, 0)

    def _move(self, data: Json) -> None:
        joined = _place(data)[0] == self._joined and "response" not in data
        for key, shift in self._shifts.items():
            if key in data and (joined or key == "output_index"):
                data[key] += shift
        if joined and "item" in data:
            data["item"]["id"] = self._onto
        elif joined:
            data["item_id"] = self._onto

    def _was_written(self, data: Json) -> bool:
        """A job that is read again from its start repeats its structure."""
        place = _place(data)
        if data["type"].endswith(".delta"):
            return ("response.output_item.done", (place[0], "content", 0)) in self._seen
        structural = "response" in data or data["type"].endswith((".added", ".done"))
        annotation = "annotation" in data
        return structural and not annotation and (data["type"], place) in self._seen

    def _restate(self, data: Json) -> None:
        kind, place = data["type"], _place(data)
        if response := data.get("response"):
            if self._response_id not in (None, own := response.get("id")):
                # The server stores the finished response under its own id, not the first one's.
                response |= {"id": self._response_id, "last_generation_id": own}
            if kind in TERMINAL:
                final = {item.get("id"): item for item in response.get("output") or ()}
                response["output"] = [
                    self._whole(item) if id_ == self._onto else final.get(id_, item)
                    for id_, item in self._items.items()
                ]
                if "output_text" in response:
                    response["output_text"] = answer_in(response["output"])
        elif place[0] == self._onto and kind.endswith(".done"):
            if "item" in data:
                data["item"] = self._whole(data["item"])
            else:
                self._fill(data.get("part", data), place)

    def _whole(self, item: Json) -> Json:
        """The joined item, with the parts that were written."""
        lists: dict[str, list[Json]] = defaultdict(list)
        for place, part in self._parts[self._onto].items():
            lists[place[1]].append(self._fill(dict(part), place))
        if not lists:  # The server sends no events for parts.
            for index, part in enumerate(item.get("content") or ()):
                lists["content"].append(self._fill(dict(part), (self._onto, "content", index)))
        return item | lists

    def _fill(self, holder: Json, place: _Place) -> Json:
        if place in self._texts:
            holder["refusal" if "refusal" in holder else "text"] = "".join(self._texts[place])
        return holder

    def _note(self, data: Json) -> None:
        kind, place = data.get("type", ""), _place(data)
        self._sequence = data.get("sequence_number", self._sequence)
        self._response_id = self._response_id or dig(data, "response", "id")
        if kind in TRACKS:
            self._texts[place].append(data["delta"])
            self._last_text = data
            return
        self._seen.add((kind, place))
        if "item" in data:
            self._items[place[0]] = data["item"]
        elif "part" in data:
            self._parts[place[0]][place] = data["part"]


def answer_in(output: Iterable[Json]) -> str:
    """The text of a response's messages."""
    messages = (item for item in output if item["type"] == "message")
    return "".join(part.get("text") or "" for m in messages for part in m.get("content") or ())


def _place(data: Json) -> _Place:
    field = "summary" if "summary_index" in data else "content"
    return data.get("item_id") or dig(data, "item", "id"), field, data.get(f"{field}_index", 0)


def events_of(response: Json) -> list[Event]:
    """A stream that adds up to this finished response."""
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None, "error": None}
    steps: list[tuple[str, Json]] = [("created", {"response": opening})]
    if response["status"] in ("completed", "incomplete"):
        for index, item in enumerate(response.get("output") or ()):
            steps += [(kind, {"output_index": index, **rest}) for kind, rest in _steps_of(item)]
    steps.append((response["status"], {"response": response}))
    return [
        Event(json.dumps({"type": f"response.{k}", "sequence_number": n, **rest}), f"response.{k}")
        for n, (k, rest) in enumerate(steps)
    ]


def _steps_of(item: Json) -> Iterator[tuple[str, Json]]:
    at = {"item_id": item.get("id")}
    lists = [name for name in ("summary", "content") if isinstance(item.get(name), list)]
    empty: Json = {name: [] for name in lists}
    called = item["type"] == "function_call"
    yield "output_item.added", {"item": item | empty | ({"arguments": ""} if called else {})}
    for name in lists:
        frame = "reasoning_summary_part" if name == "summary" else "content_part"
        for index, part in enumerate(item[name]):
            here = at | {f"{name}_index": index}
            kind = "reasoning_summary_text" if name == "summary" else part["type"]
            field = "refusal" if kind == "refusal" else "text"
            extra: Json = {"logprobs": []} if kind == "output_text" else {}
            yield f"{frame}.added", here | {"part": part | {field: ""}}
            yield f"{kind}.delta", here | extra | {"delta": part.get(field, "")}
            yield f"{kind}.done", here | extra | {field: part.get(field, "")}
            yield f"{frame}.done", here | {"part": part}
    if called:
        whole = {"arguments": item["arguments"], "name": item["name"]}
        yield "function_call_arguments.delta", at | {"delta": item["arguments"]}
        yield "function_call_arguments.done", at | whole
    yield "output_item.done", {"item": item}
