"""Puts tool calls together from their fragments, for every dialect.

Servers disagree on what names a fragment's call: an index may be missing or shared, and an id may
be missing, constant or new each time. So the arguments decide. A call whose arguments are whole
takes no more, and one whose arguments are unfinished goes on. A whole call that a later chunk has
again, with the same id, index and name, is one call: servers do repeat it beside the finish reason.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

from resumable.dialects._json import Json, is_json, paired
from resumable.errors import LimitError

MAX_CALLS = 1000
OPENS = "\0<"
"""Begins a call in the text that `Calls.news` adds up to."""

_HALF_A_TOKEN = re.compile(r"[\w.+\\-]*\s*")

_Call = list[str]
"""A call's id, its name, and the fragments of its arguments."""


class ToolCall(NamedTuple):
    """A whole call of one of the caller's tools.

    Example:
        for call in reply.tool_calls:
            result = tools[call.name](**json.loads(call.arguments))
    """

    id: str
    name: str
    arguments: str
    """JSON text."""


class Calls(dict[Any, _Call]):
    """The calls of one generation, in order. A `slot` is whatever index the format gives one."""

    def __init__(self) -> None:
        super().__init__()
        self.news: list[str] | None = None
        """If this is a list, each change adds to it. Joined, the parts make a text that is the same
        however the arguments were split, and that holds no id."""
        self._by_slot: dict[Any, _Call] = {}
        self._by_id: dict[str, _Call] = {}
        self.latest: _Call | None = None
        """The call that the last fragment went to."""
        self._opened = 0
        self._ids_change = False
        self._named_again: _Call | None = None
        """A whole call whose name has just come again. That closes it, or begins its twin."""
        self.restarts = 0
        """How often the first call's slot and name have come again, as in a second generation."""
        self.guessed = False
        """An opener or a new id came in the middle of a call, so only valid JSON is trusted."""

    def open(self, slot: Any, id_: Any, name: Any, arguments: Any = "") -> None:
        """Begin a call, in a format that says where one begins."""
        if self._opened >= MAX_CALLS:
            raise LimitError(f"The reply makes more than {MAX_CALLS:,} tool calls.")
        self._opened += 1
        call = self[self._opened] = [str(id_ or ""), str(name or "")]
        self._tell(f"{OPENS}{call[1]}\0")
        self.latest = call
        self._extend(call, slot, call[0], _as_text(arguments))

    def add(self, slot: Any, id_: Any = "", name: Any = "", arguments: Any = "") -> None:
        """Take a fragment, which may begin a call or go on with one."""
        id_, name, text = str(id_ or ""), str(name or ""), _as_text(arguments)
        call = self._named_by(slot, id_)
        if call is None and not name:  # Some servers count fragments in the index.
            latest = self.latest
            call = self._by_id.get(id_) or (latest if latest and not _is_whole(latest) else None)
        if call and call is self._named_again and not name and text.lstrip().startswith("{"):
            self.open(slot, call[0], call[1], text)
            return
        if call and name and name == call[1] and text.lstrip()[:1] in "{":
            self.restarts += slot is not None and call is self.get(1)
            self.guessed = self.guessed or (len(call) > 2 and not _is_whole(call))
        if call is None or self._begins_another(call, id_, name, text):
            self.open(slot, id_, name, text)
            return
        if id_ and call[0] not in ("", id_):
            self._ids_change = self.guessed = True
        call[0] = call[0] or id_
        call[1] = name if name.startswith(call[1]) else call[1] + name
        self._extend(call, slot, id_, text)
        if name and not text and _is_whole(call):
            self._named_again = call

    def add_from_chat(self, entry: Json, before: Json) -> None:
        """Take an entry of a chat's `tool_calls`. `before` is the one before it in its chunk.

        No server repeats a call inside one chunk. So if the entry before has a finished call, a
        name under the same id and index is another.
        """
        slot, id_ = entry.get("index"), str(entry.get("id") or "")
        (name, text), (earlier_name, earlier) = _function_in(entry), _function_in(before)
        take: Callable[..., None] = self.add
        if name and earlier_name and (call := self.latest) and call is self._named_by(slot, id_):
            without_arguments = len(call) == 2 and not text
            if without_arguments or (is_json(earlier) and _is_whole(call)):
                take = self.open
        take(slot, id_, name, text)

    def close(self, slot: Any, id_: Any, name: Any, arguments: Any) -> None:
        """Take a closing event, which repeats the call, or is all that the server sends of it."""
        call = self._by_slot.get(slot)
        if call is None or (id_ and call[0] not in ("", id_)):
            call = self._by_id.get(id_) or (None if name else self.latest)
        if call is None:
            self.open(slot, id_, name, arguments)
        else:
            self._tell("")
            call[:2] = call[0] or str(id_ or ""), str(name or call[1])
            call[2:] = [text] if (text := _as_text(arguments)) else call[2:]

    def holds(self, slot: Any) -> bool:
        """Whether the latest thing in this slot is a call."""
        return slot in self._by_slot

    def vacate(self, slot: Any, *, void: bool = False) -> None:
        """Free a slot for another use. A `void` call is forgotten."""
        call = self._by_slot.pop(slot, None)
        for key in [key for key, known in self.items() if void and known is call]:
            del self[key]

    def clear(self) -> None:
        super().clear()
        self._by_slot, self._by_id, self.latest = {}, {}, None

    def _named_by(self, slot: Any, id_: str) -> _Call | None:
        in_slot = self.latest if slot is None else self._by_slot.get(slot)
        # Some servers give every call the same id, so a slot that is new counts for more.
        call = self._by_id.get(id_) if slot is None or (in_slot and in_slot[0] != id_) else None
        return call or in_slot

    def _tell(self, text: str) -> None:
        if self.news is not None:
            self.news.append(text)

    def _extend(self, call: _Call, slot: Any, id_: str, text: str) -> None:
        self._tell(text if call is self.latest or not text else f"\0{slot}\0{text}")
        self.latest = self._by_slot[slot] = call
        if id_ and id_ == call[0]:
            self._by_id[id_] = call
        if text:
            call.append(text)
            self._named_again = None

    def _begins_another(self, call: _Call, id_: str, name: str, text: str) -> bool:
        if not (name and call[1]):
            return False
        new_id, empty = bool(id_ and call[0] and id_ != call[0]), len(call) == 2
        if name != call[1]:  # Unless it comes in pieces, of which only the first has the id.
            return not empty or new_id or not (name.startswith(call[1]) or (call[0] and not id_))
        # What is left are servers that repeat the name in every fragment.
        if (text.strip() or (text and not new_id)) and not text.lstrip().startswith("{"):
            return False
        if empty:
            return new_id and not text
        if not _is_whole(call):
            nests = call[-1].rstrip().endswith((":", "[", ","))
            return new_id and not (self._ids_change or nests or text.startswith(call[2]))
        if new_id:
            return bool(text) or not self._ids_change
        if id_ or (call[0] and not text):  # An opener's `{}`, or a summary, is the same call.
            return bool(text) and not text.startswith(so_far := _joined(call)) and so_far != "{}"
        return True


def whole_calls(calls: dict[Any, _Call], *, stopped_short: bool) -> list[ToolCall]:
    """The finished calls. Raises `ValueError` if fragments of two calls cannot be told apart."""
    made = [ToolCall(call[0], call[1], _joined(call)) for call in calls.values() if any(call[1:])]
    if stopped_short:
        # An earlier call with no arguments was finished, since another came after it.
        made = [
            call
            for number, call in enumerate(made, 1)
            if is_json(call.arguments) or (number < len(made) and call.arguments[:1] != "{")
        ]
    guessed = isinstance(calls, Calls) and calls.guessed
    for call in made:
        doubtful = guessed and call.arguments and not is_json(call.arguments)
        if doubtful or not call.name or _holds_two(call.arguments):
            raise ValueError("fragments of tool calls that cannot be told apart")
    return [
        c._replace(arguments=paired(c.arguments) if c.arguments.strip() else "{}") for c in made
    ]


def are_whole(calls: dict[Any, _Call]) -> bool:
    """Whether no call has arguments that stop in the middle, and the last one has some."""
    *earlier, last = list(calls.values()) or [["", "", "{}"]]
    return _is_whole(last) and all(len(call) == 2 or _is_whole(call) for call in earlier)


def breaks_off(calls: dict[Any, _Call]) -> str:
    """The arguments of a call that are good JSON until they stop in the middle, if one has such."""
    for text in map(_joined, calls.values()):
        try:
            json.loads(text, strict=False)
        except json.JSONDecodeError as error:
            at_end = error.msg != "Extra data" and _HALF_A_TOKEN.fullmatch(text, error.pos)
            if text.lstrip().startswith("{") and (at_end or error.msg.startswith("Unterminated")):
                return text
        except (ValueError, RecursionError):
            pass
    return ""


def _joined(call: _Call) -> str:
    """The arguments. Fragments usually add up, but some repeat or replace those before them."""
    fragments = call[2:]
    text = "".join(fragments)
    if len(fragments) < 2 or is_json(text):
        return text
    first, rest = fragments[0].strip(), "".join(fragments[1:])
    before, last = "".join(fragments[:-1]), fragments[-1]
    if first == "{}" or (is_json(first) and is_json(rest) and _covers(rest, first)):
        return _joined([*call[:2], *fragments[1:]])
    if last.strip() == "{}" and is_json(before):
        return before
    cumulative = all(_covers(later, earlier) for earlier, later in pairwise(fragments))
    return last if cumulative or _covers(last, before) else text


def _covers(later: str, earlier: str) -> bool:
    """Whether `later` says all that `earlier` does, as text or as the members of an object."""
    if later.startswith(earlier):
        return True
    try:
        return bool(json.loads(earlier).items() <= json.loads(later).items())
    except (ValueError, AttributeError, RecursionError):
        return False


def _is_whole(call: _Call) -> bool:
    if len(call) == 2 or (call[2].startswith("{") and call[-1].rstrip()[-1:] not in "}"):
        return False  # This spares a long call from being parsed anew at each fragment.
    return is_json(_joined(call))


def _holds_two(text: str) -> bool:
    try:
        json.loads(text)
    except json.JSONDecodeError as error:
        return error.msg == "Extra data" and text[0] == text[error.pos] == "{"
    except (ValueError, RecursionError):
        pass
    return False


def _function_in(entry: Json) -> tuple[Any, str]:
    function = entry.get("function") or entry.get("custom") or entry
    return function.get("name"), _as_text(function.get("arguments", function.get("input")))


def _as_text(arguments: Any) -> str:
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments)
