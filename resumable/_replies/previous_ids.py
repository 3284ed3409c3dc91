"""Lets a conversation go on after a join.

A joined stream keeps the id of its first generation, which the server never finished. An SDK that
sends that id with the next turn gets the id of the generation that did finish put in its place.
The same then goes for the ids of calls that `live_tools` released before the cut, and for the
items of the cut generation, where a framework has taken their ids from the events.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from resumable._replies.endpoints import Facts
from resumable._replies.state import ReplyState
from resumable.dialects._json import listed
from resumable.dialects._malformed import MALFORMED
from resumable.dialects._unsigners import renamed
from resumable.wire.messages import origin

_PREVIOUS = re.compile(rb'"previous_(?:response|message|interaction)_id"\s*:\s*("[^"\\]{1,512}")')
_CALL = re.compile(rb'"call_id"\s*:\s*("[^"\\]{1,512}")')
_ITEM = re.compile(rb'"id"\s*:\s*"(rs_[\w-]{1,200})"')
_finished = Facts(seconds=30 * 24 * 3600.0, size=100_000)
"""For the whole process, since one conversation may go through several clients."""


def remember(state: ReplyState, items: Mapping[str, str]) -> None:
    """Note the ids of a reply that has finished, if that was not in its first generation.

    `items` are the ids that its final output has in place of those in its events.
    """
    if not (state.current.step or state.current.is_replay or items):
        return
    *earlier, last = state.records
    asked = origin(state.routes[0].request.url)
    for written, new in items.items():
        _finished.set((asked, written), new)
    if origin(last.url) != asked:  # A fallback's ids mean nothing where the next turn will go.
        return
    pairs = [(generation.id, last.id) for generation in earlier]
    pairs += zip(state.released_call_ids, (call.id for call in state.tool_calls), strict=False)
    for cut, finished in pairs:
        if cut and finished:
            _finished.set((asked, json.dumps(cut).encode()), json.dumps(finished).encode())


def any_cut() -> bool:
    """Whether `replaced` has anything to look for."""
    return bool(_finished)


def replaced(url: str, body: bytes) -> bytes:
    """The body of a request to this URL, with the ids that finished in place of those cut."""

    def finished_id(field: re.Match[bytes]) -> bytes:
        return field[0].replace(field[1], _finished.get((origin(url), field[1])) or field[1])

    def item_id(name: str) -> str | None:
        new: str | None = _finished.get((origin(url), name))
        return new

    if not _finished:
        return body
    if any(item_id(name.decode()) is not None for name in _ITEM.findall(body)):
        with suppress(*MALFORMED):
            data = json.loads(body)
            items = [renamed(item, item_id) for item in listed(data["input"])]
            body = json.dumps(data | {"input": items}).encode()
    if (changed := _PREVIOUS.sub(finished_id, body)) == body:
        return body
    return _CALL.sub(finished_id, changed)
