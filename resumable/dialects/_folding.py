"""Folds the events of one whole generation into the answer that a plain call would have had.

Each format is folded in its own terms, so signatures, citations and fields that we do not know
survive. Events of the wrong shape raise what they will, such as `KeyError`.
"""

from __future__ import annotations

import json
from collections import defaultdict
from itertools import pairwise
from typing import Any

from resumable.dialects._calls import Calls, whole_calls
from resumable.dialects._ends import Outcome, outcome_of
from resumable.dialects._json import Json, dig, listed, paired, text_of
from resumable.dialects._responses_events import TERMINAL, TRACKS, texts_in
from resumable.dialects.base import ANSWER
from resumable.wire.event import Event

_TEXTS = ("content", "refusal", "reasoning", "reasoning_content", "text", "thinking", "summary")
"""The fields that come in pieces, even if all the pieces are alike."""
_LABELS = ("role", "type", "id", "name", "format", "channel")
"""The fields that come whole, however often."""
_EMPTY: tuple[Any, ...] = (None, "", [], {})


def fold_chat(chunks: list[Json]) -> Json:
    """A `chat.completion` with one choice."""
    answer: Json = {}
    choice: Json = {}
    deltas: list[Json] = []
    for chunk in chunks:
        # Some servers make a new id and time for each chunk, and Azure's first has none.
        first = {key: answer[key] for key in ("id", "created") if answer.get(key)}
        _update(answer, chunk | first)
        for part in listed(chunk.get("choices")):
            _update(choice, part)
            deltas.append(part.get("delta") or {})
    fragments = [entries for delta in deltas if (entries := listed(delta.pop("tool_calls", None)))]
    message = {"role": "assistant", "content": None} | _added_up(deltas)
    if fragments:
        message["tool_calls"] = _tool_calls(fragments)
    # A few servers send the message itself, beside the deltas or in their place.
    for key, whole in (choice.get("message") or {}).items():
        said = message.get(key)
        if not said or (isinstance(whole, str) and whole.startswith(said)):
            message[key] = whole
    if message.get("tool_calls") or message.get("refusal"):
        message["content"] = message["content"] or None
    if not choice:
        raise ValueError("no choice")
    choice.pop("delta", None)
    answer.pop("obfuscation", None)
    if usage := answer.get("usage") or dig(answer, "x_groq", "usage"):
        answer["usage"] = usage
    ending = choice.get("finish_reason") or ("tool_calls" if fragments else "stop")
    choice |= {"index": 0, "message": message, "finish_reason": ending}
    return answer | {"object": "chat.completion", "choices": [choice]}


def fold_messages(events: list[Json]) -> Json:
    """An Anthropic `message`."""
    message: Json = {}
    blocks: list[tuple[Json, list[Json]]] = []
    by_index: dict[Any, tuple[Json, list[Json]]] = {}
    for event in events:
        kind, index = event["type"], event.get("index")
        if kind == "message_start":
            message = event["message"]
            by_index = dict(enumerate((block, []) for block in listed(message.get("content"))))
            blocks = list(by_index.values())
        elif kind == "content_block_start":
            by_index[index] = event["content_block"], []
            blocks.append(by_index[index])
            if event["content_block"].get("type") == "fallback":
                _update(message, {"model": dig(event, "content_block", "to", "model")})
        elif kind == "content_block_delta":
            by_index[index][1].append(event["delta"])
        elif kind == "content_block_stop" and event.get("incomplete"):
            blocks = [block for block in blocks if block is not by_index[index]]
            message["incomplete_content"] = [_incomplete(*by_index[index])]
        elif kind == "message_delta":
            beside = {key: value for key, value in event.items() if key not in ("type", "delta")}
            _update(message, beside | (event.get("delta") or {}))
    if not message:
        raise ValueError("no message")
    cut_short = outcome_of(message.get("stop_reason")) is not Outcome.FINISHED
    return message | {"content": [_block(*block, cut_short=cut_short) for block in blocks]}


def fold_responses(events: list[Json]) -> Json:
    """A `response`. Its last event holds all of it, but some servers leave the output out."""
    last = [event for event in events if event["type"] in TERMINAL][-1]
    response: Json = {"status": TERMINAL[last["type"]]} | (last.get("response") or {})
    items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    output = listed(response.get("output"))
    output = items if len(items) > len(output) else output
    pieces = [
        text_of(event.get("delta")) for event in events if TRACKS.get(event["type"]) == ANSWER
    ]
    if any(pieces) and ANSWER not in texts_in(output):
        part = {"type": "output_text", "text": paired("".join(pieces)), "annotations": []}
        output.append({"type": "message", "role": "assistant", "content": [part]})
    begun = [event["item"] for event in events if event["type"] == "response.output_item.added"]
    if response["status"] == "completed" and _count_calls(begun) > _count_calls(output):
        raise ValueError("a tool call that no closing event holds")
    return response | {"output": output}


FOLDS = {"openai_chat": fold_chat, "anthropic": fold_messages, "openai_responses": fold_responses}
"""By the dialect's name."""


def fold(dialect: str, events: list[Event]) -> Json:
    """The answer. Events that are no JSON objects, such as an end marker, add nothing to it."""
    objects = [event for event in events if event.data.lstrip().startswith("{")]
    named = dialect != "openai_chat"
    return FOLDS[dialect]([({"type": e.event} if named else {}) | e.json() for e in objects])


def _update(old: Json, new: Json) -> None:
    """A later value replaces an earlier one, unless it is empty. Objects are merged."""
    for key, value in new.items():
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            old[key] = dict(old[key])  # It may still be part of an event.
            _update(old[key], value)
        elif key not in old or value not in _EMPTY:
            old[key] = value


def _added_up(pieces: list[Json]) -> Json:
    """The object that these deltas are pieces of."""
    fields = defaultdict(list)
    for piece in pieces:
        for key, value in piece.items():
            fields[key].append(value)
    return {key: _sum_of(key, values) for key, values in fields.items()}


def _sum_of(key: str, values: list[Any]) -> Any:
    given = [value for value in values if value not in _EMPTY]
    if not given:
        return next((value for value in values if value is not None), None)
    if len(given) == 1 and isinstance(given[0], dict | list):
        return given[0]  # It came whole, as a call's input does, and is not ours to look into.
    if all(isinstance(value, dict) for value in given):
        return _added_up(given)
    if any(isinstance(value, list) for value in given):
        # Mistral's content is a list of parts while the model thinks, and then bare text.
        lists = [[{"type": "text", "text": v}] if isinstance(v, str) else v for v in given]
        return _entries([entry for entries in lists for entry in entries])
    is_label = key in _LABELS or not isinstance(given[0], str) or len(set(given)) == 1
    return given[-1] if is_label and key not in _TEXTS else paired("".join(map(text_of, given)))


def _entries(pieces: list[Any]) -> list[Any]:
    """A list whose entries may have come in pieces, as OpenRouter's `reasoning_details` do."""
    groups: list[list[Any]] = []
    for piece in pieces:
        if groups and _goes_on(groups[-1][-1], piece):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    return [_added_up(group) if len(group) > 1 else group[0] for group in groups]


def _goes_on(last: Any, piece: Any) -> bool:
    if not (isinstance(last, dict) and isinstance(piece, dict)):
        return False
    sealed = last.get("signature") or last.get("data")
    in_pieces = "index" in last or any(key in last for key in ("text", "thinking"))
    same = all(last[key] == piece[key] for key in {"index", "type", "id"} & set(last) & set(piece))
    return in_pieces and same and not sealed


def _tool_calls(fragments: list[list[Json]]) -> list[Json]:
    """`Calls` knows which call a fragment belongs to. Its other fields are kept beside that."""
    calls = Calls()
    others: dict[int, Json] = defaultdict(dict)
    for entries in fragments:
        for before, entry in pairwise([{}, *entries]):
            calls.add_from_chat(entry, before)
            _update(others[id(calls.latest)], entry)
    made = [others[id(call)] for call in calls.values() if any(call[1:])]
    for entry, call in zip(made, whole_calls(calls, stopped_short=False), strict=True):
        kind, field = ("custom", "input") if entry.get("custom") else ("function", "arguments")
        function = (entry.get(kind) or {}) | {"name": call.name, field: call.arguments}
        entry |= {"id": call.id, "type": kind, kind: function}
        entry.pop("index", None)
    return made


def _block(block: Json, deltas: list[Json], *, cut_short: bool) -> Json:
    citations = [delta.pop("citation") for delta in deltas if "citation" in delta]
    if citations:
        block["citations"] = listed(block.get("citations")) + citations
    if arguments := _arguments(deltas).strip():
        try:
            block["input"] = json.loads(arguments, strict=False)
        except ValueError:
            if not cut_short:  # After a limit, `input` stays the empty object that it began as.
                raise
    return _added_up([block, *({k: v for k, v in d.items() if k != "type"} for d in deltas)])


def _incomplete(block: Json, deltas: list[Json]) -> Json:
    """A block that the server has taken back, as a plain answer shows it."""
    arguments = _arguments(deltas)
    item = _block(block, deltas, cut_short=True) | {"type": f"incomplete_{block['type']}"}
    if "input" in item:
        item |= {"tool_use_id": item.pop("id"), "partial_json": arguments}
    return {key: value for key, value in item.items() if key not in ("input", "signature")}


def _arguments(deltas: list[Json]) -> str:
    """Take a call's arguments out of its deltas."""
    return paired("".join(delta.pop("partial_json", None) or "" for delta in deltas))


def _count_calls(items: list[Json]) -> int:
    return sum("call_id" in item for item in items)
