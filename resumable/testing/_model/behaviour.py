"""What the fake model says. Nothing here does I/O.

It knows one text, in a few wordings. A partial reply is recognised by its content alone, so any
number of clients can share one model, and a reply that was begun on one can go on at another.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

from resumable.testing._model.generation import (
    Block,
    Choice,
    Failure,
    Generation,
    Prompt,
    RejectedError,
    Turn,
)

TEXT = (
    "The night ferry leaves the harbour at nine, and its lamps shiver on the water. "
    "Zoë pours coffee in the café below deck while a boy folds paper cranes — 折り鶴 — for "
    "every passenger. By sunrise the islands are near enough to smell of pine 🌲 and warm bread."
)

_UNSPACED = "\u0e00-\u0e7f\u3000-\u9fff\uff00-\uffef"  # Thai, Chinese and Japanese.
_TOKEN = re.compile(rf"\s*(?:[{_UNSPACED}]{{1,2}}|[^\s{_UNSPACED}]{{1,12}})|\s+")
_SHARED_TOKENS = 3
_ASIDES = (
    "",
    ", as it happens,",
    " (so they say)",
    " — believe it or not —",
    ", by all accounts,",
    " (if memory serves)",
    ", oddly enough,",
    " — mark this —",
)
_SHORTEST_ANCHOR = 12
_CLOSED_TURN_TOKENS = 6
_GUIDED = re.compile(r'\A[^"]*complete answer again|\AAgain, in full')
_ASKED_IN_A_PROMPT = re.compile(r"\n\nYour answer so far:\n(.*?)\n\n---\n(.*)", re.DOTALL)
_FIRST_VALUE = re.compile(r'\s*\{[^:]*:\s*"[^"\\]*')


@dataclass(eq=False, repr=False)
class Behaviour:
    """The scripted reply, and how it varies by generation. `FakeModel` describes the fields."""

    text: str = TEXT
    _: KW_ONLY
    reasoning: str = ""
    tool_calls: Sequence[tuple[str, Mapping[str, Any]]] = ()
    text_blocks: int = 1
    finish_reason: str | None = None
    diverge: bool | None = None
    rechunk: bool = False
    prefill: Literal["continue", "echo", "ignore", "reject"] = "continue"
    continuation: Literal["obey", "restart", "disobey"] = "obey"
    failures: Mapping[int, Failure] = field(default_factory=dict)
    _wordings: dict[int, int] = field(default_factory=dict, init=False)

    def _generate(self, prompt: Prompt, number: int) -> Generation:
        mode: Literal["fresh", "prefill", "prompt", "guided"] = "fresh"
        if self.prefill == "ignore" and prompt.turns[-1].role in ("assistant", "prompt"):
            prompt = replace(prompt, template_tokens=_CLOSED_TURN_TOKENS)
        chat = prompt
        if asked := _ASKED_IN_A_PROMPT.search(prompt.turns[-1].text):
            chat = replace(prompt, turns=[Turn("assistant", asked[1]), Turn("user", asked[2])])
        wording = self._wording(prompt, number)
        texts = [_reword(self.text, wording + index) for index in range(prompt.choices)]
        reasoning, echo = _reword(self.reasoning, wording), ""
        if prefilled := self._prefilled(chat):
            mode, reasoning, (echo, rest) = "prefill", "", prefilled
            texts = [rest] * prompt.choices
        elif prompted := self._prompted(chat):
            mode = "guided" if _GUIDED.search(chat.turns[-1].text) else "prompt"
            texts = [prompted] * prompt.choices
        choices = [self._choice(reasoning, echo, text, prompt.limit) for text in texts]
        if self.rechunk and number:
            choices = [_rechunked(choice, 2 + number % 3) for choice in choices]
        return Generation(prompt, choices, mode, self.failures.get(number))

    def _wording(self, prompt: Prompt, number: int) -> int:
        sampled = number > 0 and 1 + (number - 1) % (len(_ASIDES) - 1)
        if self.diverge is not None:
            return sampled if self.diverge else 0
        if prompt.temperature == 0:
            return 0
        return sampled if prompt.seed is None else self._wordings.setdefault(prompt.seed, sampled)

    def _split(self, partial: str) -> tuple[str, str]:
        """The start of the reply that `partial` ends with, and the rest of that wording."""
        wordings = [_reword(self.text, wording) for wording in range(len(_ASIDES))]
        size, text = max(((_overlap(partial, text), text) for text in wordings), key=lambda x: x[0])
        return text[:size], text[size:]

    def _prefilled(self, prompt: Prompt) -> tuple[str, str] | None:
        """The echo and the new text, if the request has a prefill that is honoured."""
        role, partial = prompt.turns[-1]
        if role not in ("assistant", "prompt") or self.prefill == "ignore":
            return None
        if role == "assistant" and self.prefill == "reject":
            raise RejectedError(
                "This model does not support assistant message prefill. "
                "The conversation must end with a user message."
            )
        said, rest = self._split(partial)
        prefill = partial if role == "assistant" else said
        return (prefill if self.prefill == "echo" else "", rest) if prefill else None

    def _prompted(self, prompt: Prompt) -> str | None:
        """The new text, if the request asks in words for the rest of a reply."""
        if [turn.role for turn in prompt.turns[-2:]] != ["assistant", "user"]:
            return None
        shown, message = prompt.turns[-2].text.rstrip(), prompt.turns[-1].text
        asks_for_all = message.startswith("Again, in full")
        said, rest = self._split(shown.removesuffix("...") if asks_for_all else shown)
        size = len(said) if asks_for_all else 0
        while size < len(said) and said[-size - 1 :] in message:
            size += 1
        # After a whole reply, a message that does not quote it is just the next question.
        if not said or (not rest and size < min(_SHORTEST_ANCHOR, len(said))):
            return None
        return {
            "obey": said[len(said) - size :].lstrip() + rest,
            "restart": said + rest,
            "disobey": f"Of course! Here is the rest: {rest.lstrip()}",
        }[self.continuation]

    def _choice(self, reasoning: str, echo: str, text: str, limit: int | None) -> Choice:
        echoed = _TOKEN.findall(echo)
        pieces = echoed + _TOKEN.findall(text)
        step = math.ceil(len(pieces) / self.text_blocks) or 1
        planned = [Block("reasoning", _TOKEN.findall(reasoning))] if reasoning else []
        planned += [Block("text", pieces[i : i + step]) for i in range(0, len(pieces), step)]
        for name, arguments in self.tool_calls:
            encoded = json.dumps(dict(arguments), ensure_ascii=False)
            planned.append(Block("tool", _slices(encoded, 6), name))
        # An echoed prefill does not count against the token limit.
        wanted = sum(len(block.pieces) for block in planned) - len(echoed)
        if limit is not None and limit < wanted:
            return Choice(_first_pieces(planned, limit + len(echoed)), "length", limit)
        finish = self.finish_reason or ("tool_calls" if self.tool_calls else "stop")
        return Choice(planned, finish, wanted)


def _reword(text: str, wording: int) -> str:
    tokens = _TOKEN.findall(text)
    shared = min(_SHARED_TOKENS, len(tokens) - 1)
    aside = _ASIDES[wording % len(_ASIDES)] if text else ""
    if value := _FIRST_VALUE.match(text):  # JSON stays valid.
        return value[0] + aside + text[value.end() :]
    return "".join([*tokens[:shared], aside, *tokens[shared:]])


def _overlap(partial: str, text: str) -> int:
    """The length of the longest end of `partial` that `text` starts with."""
    sizes = range(min(len(partial), len(text)), 0, -1)
    return next((n for n in sizes if partial[-n] == text[0] and partial.endswith(text[:n])), 0)


def _first_pieces(blocks: list[Block], count: int) -> list[Block]:
    kept = []
    for block in blocks:
        if count > 0:
            whole = len(block.pieces) <= count
            kept.append(replace(block, pieces=block.pieces[:count], whole=whole))
        count -= len(block.pieces)
    return kept


def _rechunked(choice: Choice, size: int) -> Choice:
    return replace(choice, blocks=[replace(b, pieces=_slices(b.text, size)) for b in choice.blocks])


def _slices(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(0, len(text), size)]
