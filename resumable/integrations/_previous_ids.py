"""Lets a conversation go on after a join.

A joined stream keeps the id of its first generation, which the server never finished. An SDK that
sends that id with the next turn gets the id of the generation that did finish put in its place.
"""

from __future__ import annotations

import json
import re

from resumable._replies.known import Facts
from resumable._replies.reply import Reply

_PREVIOUS = re.compile(rb'"previous_(?:response|message|interaction)_id"\s*:\s*("[^"\\]{1,512}")')
_finished = Facts(seconds=30 * 24 * 3600.0, size=100_000)
"""For the whole process, since one conversation may go through several clients."""


def remember(reply: Reply) -> None:
    """Note the ids of a reply that has finished in a later generation than its first."""
    if reply.finish_reason:
        *earlier, last = reply.generations
        for generation in earlier:
            if generation.id and last.id:
                _finished.set(json.dumps(generation.id).encode(), json.dumps(last.id).encode())


def replaced(body: bytes) -> bytes:
    """The request's body, with the id that finished in place of one that was cut."""
    if not _finished:
        return body
    return _PREVIOUS.sub(lambda m: m[0].replace(m[1], _finished.get(m[1]) or m[1]), body)
