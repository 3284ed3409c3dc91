"""Takes signed reasoning out of one generation's events, in each format. `_signed` says why."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

from resumable.dialects._json import Json, dig, listed
from resumable.dialects._signed import (
    NO_REASONING,
    STAND_IN,
    is_reasoning,
    needs_reasoning,
    sign_first_call,
    unsign_message,
)
from resumable.dialects.base import Frame, Unsigner
from resumable.wire.event import Event


class BlockUnsigner(Unsigner):
    """Drops blocks of reasoning, and closes up the numbers of the others."""

    def __init__(self, index: str, fields_in: Callable[[Event, Json], Json]) -> None:
        self._index = index
        self._fields_in = fields_in
        self._dropped: set[int] = set()
        self._joined: int | None = None
        """Under `live_reasoning`, the block that was half written. It has to be finished."""

    def keeps(self, frame: Frame, data: Json) -> bool:
        fields = self._fields_in(frame.event, data)
        if blocks := dig(fields, "message", "content"):  # An opening may hold whole blocks.
            self._dropped |= {number for number, block in enumerate(blocks) if is_reasoning(block)}
            blocks[:] = [block for block in blocks if not is_reasoning(block)]
        if (index := fields.get(self._index)) is None:
            return True
        if frame.joins and frame.thinking:
            self._joined = index
        if index != self._joined and is_reasoning(
            block := fields.get("content_block") or fields.get("delta")
        ):
            self._dropped.add(index)
        elif "content_block" in fields and not is_reasoning(block):
            self._dropped.discard(index)  # Some servers use a number again.
        fields[self._index] -= sum(dropped < index for dropped in self._dropped)
        return index not in self._dropped


class ResponsesUnsigner(Unsigner):
    """Drops items of reasoning. The others get ids that no server pairs with those."""

    def __init__(self) -> None:
        self._dropped: set[Any] = set()
        self._events_dropped = 0

    def keeps(self, frame: Frame, data: Json) -> bool:
        item, response = data.get("item"), data.get("response")
        place = data.get("output_index", data.get("item_id") or dig(item, "id"))
        if is_reasoning(item) and data.get("type", frame.event.event).endswith(".added"):
            self._dropped.add(place)
        if place in self._dropped:
            self._events_dropped += 1
            return False
        if "output_index" in data:
            data["output_index"] -= sum(dropped < place for dropped in self._dropped)
        if type(data.get("sequence_number")) is int:
            data["sequence_number"] -= self._events_dropped
        if data.get("item_id"):
            data["item_id"] = unknown_id(data["item_id"])
        if response and response.get("output"):
            response["output"] = [i for i in listed(response["output"]) if not is_reasoning(i)]
        for one in (*listed(item), *listed(dig(response, "output"))):
            if one.get("id"):
                one["id"] = unknown_id(one["id"])
            if is_reasoning(one):  # It was half written, under an id that this does not fit.
                one.pop("encrypted_content", None)
        return True


class ChatUnsigner(Unsigner):
    """Also adds what the model that the caller asked for needs in its turns."""

    def __init__(self, body: Json) -> None:
        self._body = body
        self._lacks_reasoning = needs_reasoning(body)

    def keeps(self, frame: Frame, data: Json) -> bool:
        for choice in listed(data.get("choices")):
            for delta in (
                choice[key] for key in ("delta", "message") if dig(choice, key) is not None
            ):
                unsign_message(delta, self._body)
                if delta.get("reasoning_content"):
                    self._lacks_reasoning = False
                elif self._lacks_reasoning and choice.get("finish_reason"):
                    delta["reasoning_content"] = NO_REASONING
        return True


class GeminiUnsigner(Unsigner):
    """Only a turn's first call needs a signature."""

    def __init__(self) -> None:
        self._signed: set[int] = set()

    def keeps(self, frame: Frame, data: Json) -> bool:
        for candidate in listed(data.get("candidates")):
            parts, index = listed(dig(candidate, "content", "parts")), candidate.get("index") or 0
            for part in parts:
                if part.pop("thoughtSignature", None) and not part:
                    part["text"] = ""
            if index not in self._signed and sign_first_call(parts):
                self._signed.add(index)
        return True


class InteractionUnsigner(Unsigner):
    """A thought must have a signature, so it gets the stand-in."""

    def keeps(self, frame: Frame, data: Json) -> bool:
        steps = listed(dig(data.get("interaction", data), "steps"))
        for holder in listed([data.get("step"), data.get("delta"), *steps]):
            if dig(holder, "signature"):
                holder["signature"] = STAND_IN
        return True


def renamed(item: Any, new_id: Callable[[str], str | None]) -> Any:
    """The item under its new id, if it has one, or without an id if that is empty."""
    if (name := new_id(str(dig(item, "id")))) is None:
        return item
    return item | {"id": name} if name else {k: v for k, v in item.items() if k != "id"}


def unknown_id(known: object) -> str:
    """An id of the same kind, such as `fc_`, that no server has. Each id always gives the same."""
    kind, underscore, _ = str(known).rpartition("_")
    digest = hashlib.sha256(str(known).encode(errors="replace")).hexdigest()
    return f"{kind.partition('_')[0]}{underscore}{digest[:24]}"
