"""Writes OpenAI Responses events: after a seam, and for a result that was polled.

The closing events of a part, an item and the response each repeat the whole text and the ids, and
SDKs trust them over the deltas. So after a seam all of them are rebuilt from what was written.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from resumable.dialects._json import dig, last_logprobs, listed, text_of, typed_event, with_data
from resumable.dialects._unsigners import renamed, unknown_id
from resumable.dialects.base import ANSWER, REASONING, REFUSAL, Frame, Json, Splicer
from resumable.errors import DivergedError
from resumable.wire.event import Event

TRACKS = {
    "response.output_text.delta": ANSWER,
    "response.refusal.delta": REFUSAL,
    "response.reasoning_text.delta": REASONING,
    "response.reasoning_summary_text.delta": REASONING,
}
TERMINAL = {
    **{f"response.{end}": end for end in ("completed", "incomplete", "failed", "cancelled")},
    "response.done": "completed",  # The Realtime API's name, which some routers use.
}
"""The events that end a response, each with the status that it implies."""

_ARGUMENTS = ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta")
_INDEXES = ("output_index", "content_index", "summary_index")

_Place = tuple[Any, str, int]
"""An item, which of its lists (`content` or `summary`), and the index in that."""


class ResponsesSplicer(Splicer):
    """Moves the new generation's open part onto the old one's, and what follows along with it.

    An item is known by its `output_index`, since some servers give it a new id in every event.
    """

    def __init__(self, written: list[Event]) -> None:
        self._response_id: Any = None
        self._sequence = -1
        self._texts: dict[_Place, list[str]] = defaultdict(list)
        self._lists: dict[tuple[_Place, str], list[Json]] = defaultdict(list)
        """The logprobs and the annotations of each part."""
        self._parts: dict[Any, dict[_Place, Json]] = defaultdict(dict)
        self._items: dict[Any, Json] = {}
        self._seen: set[tuple[str, _Place]] = set()
        self._last_text: Json = {}
        self._last_arguments: Json = {}
        self._joined: Any = object()
        self._onto: Any = object()
        self._shifts: dict[str, int] = {}
        self._offset = 0
        """How far the joined text has moved, for the annotations that point into it."""
        for event in written:
            self._note({"type": event.event} | event.json())
        self._had_calls = bool(self._last_arguments)
        self._cut_items = len(self._items)

    def rewrite(self, frame: Frame) -> list[Event]:
        data, before = {"type": frame.event.event} | frame.event.json(), []
        kind, last = data["type"], self._last_text
        if (
            kind in TERMINAL
            and ANSWER in frame.texts
            and TRACKS.get(last.get("type", "")) == ANSWER
        ):
            rest = last | {"delta": frame.texts[ANSWER], "logprobs": []}
            self._seen.discard(("response.output_item.done", _place(last)))
            before += self._write(Event("", last["type"]), rest)
        if frame.joins and kind in _ARGUMENTS and self._had_calls:
            self._join_call(data)
        elif frame.joins and last:
            self._onto = _place(last)[0]
            self._items.setdefault(self._onto, _bare_item(last))
            if kind in TRACKS:
                self._join(data, frame)
            else:
                before += self._close_item(data)
        self._move(data)
        if frame.trimmed and (kind in TRACKS or kind in _ARGUMENTS):
            data["delta"] = "".join(frame.texts.values())
            if data.get("logprobs"):
                data["logprobs"] = last_logprobs(data["logprobs"], data["delta"])
        return before + self._write(frame.event, data)

    def _write(self, event: Event, data: Json) -> list[Event]:
        is_piece = data["type"] in TRACKS or data["type"] in _ARGUMENTS
        if (is_piece and not text_of(data["delta"])) or self._was_written(data):
            return []
        self._restate(data)
        if "sequence_number" in data or self._sequence >= 0:
            data["sequence_number"] = self._sequence + 1
        self._note(data)
        return [with_data(event, data)]

    def _close_item(self, data: Json) -> list[Event]:
        """The new generation adds no text, so nothing of its own ends the open item."""
        at = {key: self._last_text[key] for key in self._last_text.keys() & {"output_index"}}
        self._shifts["output_index"] = at.get("output_index", 0) + 1 - data.get("output_index", 0)
        item = self._whole(self._items[self._onto]) | {"status": "completed"}
        steps = [
            {"type": f"response.{kind}", **at, **rest}
            for kind, rest in steps_of(item)
            if kind.endswith(".done")
        ]
        return [event for step in steps for event in self._write(Event("", step["type"]), step)]

    def _join(self, data: Json, frame: Frame) -> None:
        last = self._last_text
        if data["type"] != last["type"]:
            raise DivergedError("The new generation has the same text, but in other parts.")
        self._joined = _place(data)[0]
        self._shifts = {key: last.get(key, 0) - data.get(key, 0) for key in _INDEXES}
        self._offset = sum(map(len, self._texts[_place(last)])) - frame.skipped

    def _join_call(self, data: Json) -> None:
        last = self._last_arguments
        self._onto, self._joined = _place(last)[0], _place(data)[0]
        self._items.setdefault(self._onto, {"id": last.get("item_id"), "call_id": None})
        self._shifts = {"output_index": last.get("output_index", 0) - data.get("output_index", 0)}

    def _move(self, data: Json) -> None:
        joined = _place(data)[0] == self._joined and "response" not in data
        for key, shift in self._shifts.items():
            if key in data and (joined or key == "output_index"):
                data[key] += shift
        if not joined:
            return
        if "item" in data:
            data["item"]["id"] = self._items[self._onto].get("id")
            if call_id := self._items[self._onto].get("call_id"):
                data["item"]["call_id"] = call_id
        elif "item_id" in data:
            data["item_id"] = self._items[self._onto].get("id")
        if _place(data) == _place(self._last_text) and (note := data.get("annotation")):
            for key in note.keys() & {"start_index", "end_index", "index"}:
                note[key] = max(0, note[key] + self._offset)
            data["annotation_index"] = len(self._lists[_place(data), "annotations"])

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
                response["output"] = self._output(listed(response.get("output")))
                if "last_generation_id" in response:
                    self.renamed = _unstored(response["output"][: self._cut_items])
                    response["output"] = [renamed(i, self.renamed.get) for i in response["output"]]
                if "output_text" in response:
                    response["output_text"] = texts_in(response["output"]).get(ANSWER, "")
        elif place[0] == self._onto and kind.endswith(".done"):
            if "item" in data:
                data["item"] = self._whole(data["item"])
            else:
                self._fill(data.get("part", data), place)

    def _output(self, own: list[Json]) -> list[Json]:
        """The items that were written, and the calls that only the last event has."""
        final = {item.get("id"): item for item in own}
        output = [
            self._whole(item) if key == self._onto else final.get(item.get("id"), item)
            for key, item in self._items.items()
        ]
        known = {item.get("call_id") for item in output}
        if self._had_calls:  # The new generation has those too, under other ids.
            return output + [item for item in own if item.get("call_id")][len(known - {None}) :]
        return output + [item for item in own if item.get("call_id") not in known | {None}]

    def _whole(self, item: Json) -> Json:
        """The joined item, with the parts that were written."""
        if "call_id" in item:
            return item
        parts = self._parts[self._onto]
        if not parts:  # The server sends no events for parts.
            own = [*listed(item.get("content")), {"type": "output_text", "annotations": []}]
            places = [place for place in self._texts if place[0] == self._onto]
            parts = {place: own[min(place[2], len(own) - 1)] for place in places}
        lists: dict[str, list[Json]] = defaultdict(list)
        for place, part in parts.items():
            lists[place[1]].append(self._fill(dict(part), place))
        return item | lists

    def _fill(self, holder: Json, place: _Place) -> Json:
        if place in self._texts:
            holder["refusal" if "refusal" in holder else "text"] = "".join(self._texts[place])
        for name in ("logprobs", "annotations"):
            is_part = not str(holder.get("type")).startswith("response.")
            if self._lists[place, name] and (is_part or name in holder):
                holder[name] = list(self._lists[place, name])
        return holder

    def _note(self, data: Json) -> None:
        kind, place = data["type"], _place(data)
        self._sequence = data.get("sequence_number", self._sequence)
        self._response_id = self._response_id or dig(data, "response", "id")
        if kind in TRACKS:
            self._texts[place].append(text_of(data.get("delta")))
            self._lists[place, "logprobs"] += listed(data.get("logprobs"))
            self._last_text = data
            return
        self._seen.add((kind, place))
        if kind in _ARGUMENTS:
            self._last_arguments = data
        if data.get("item"):
            self._items[place[0]] = data["item"]
        elif data.get("part"):
            self._parts[place[0]][place] = data["part"]
        elif data.get("annotation"):
            self._lists[place, "annotations"].append(data["annotation"])


def _unstored(items: list[Json]) -> dict[str, str]:
    """New ids for the items of a response that never finished, which the server may not have.

    Reasoning that is only a summary names nothing by its id then. Without that id, it cannot be
    paired with its message.
    """
    reasoning = [item for item in items if item.get("type") == "reasoning"]
    if all(item.get("encrypted_content") or item.get("content") for item in reasoning):
        return {}
    return {
        item["id"]: "" if item in reasoning else unknown_id(item["id"])
        for item in items
        if item.get("id") and item.get("type") in ("reasoning", "message")
    }


def texts_in(output: Iterable[Json]) -> dict[str, str]:
    """The text of these output items, by track."""
    texts: dict[str, str] = defaultdict(str)
    for item in output:
        if (kind := item.get("type")) in ("message", "reasoning"):
            for part in (*listed(item.get("summary")), *listed(item.get("content"))):
                texts[REFUSAL] += text_of(part.get("refusal"))
                texts[ANSWER if kind == "message" else REASONING] += text_of(part.get("text"))
    return {track: text for track, text in texts.items() if text}


def _place(data: Json) -> _Place:
    field = "summary" if "summary_index" in data else "content"
    item = data.get("output_index", data.get("item_id") or dig(data, "item", "id"))
    return item, field, data.get(f"{field}_index", 0)


def _bare_item(delta: Json) -> Json:
    """The item of a server that sends no events for items."""
    return {"id": delta.get("item_id"), "type": "message", "role": "assistant", "content": []}


def events_of(response: Json) -> list[Event]:
    """A stream that adds up to this finished response."""
    opening: Json = response | {"status": "in_progress", "output": [], "usage": None, "error": None}
    steps: list[tuple[str, Json]] = [("created", {"response": opening})]
    if response["status"] in ("completed", "incomplete"):
        for index, item in enumerate(response.get("output") or ()):
            steps += [(kind, {"output_index": index, **rest}) for kind, rest in steps_of(item)]
    steps.append((response["status"], {"response": response}))
    return [
        typed_event(f"response.{kind}", sequence_number=number, **rest)
        for number, (kind, rest) in enumerate(steps)
    ]


def steps_of(item: Json) -> Iterator[tuple[str, Json]]:
    """The kinds and the fields of the events that add up to an output item."""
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
