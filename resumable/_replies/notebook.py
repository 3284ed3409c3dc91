"""A reply in a notebook: its HTML, and the cell that is redrawn as it streams."""

from __future__ import annotations

import sys
import time
from html import escape
from typing import Protocol

from resumable._core.reader import Recovery
from resumable.dialects.base import ToolCall
from resumable.errors import UsageError

REDRAW_SECONDS = 0.1
"""Each redraw sends the whole text, and Jupyter drops output that comes too fast."""

# Nothing sets the text's colour or background, so it suits light and dark themes alike.
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere"
_NOTE = "font-size:0.85em;opacity:0.75;margin:0.4em 0"
_MARK = "background:#f5c451;color:#000;border-radius:0.3em;padding:0 0.3em;user-select:none"


class Shown(Protocol):
    """The parts of a reply that a notebook shows."""

    @property
    def text(self) -> str: ...
    @property
    def reasoning(self) -> str: ...
    @property
    def refusal(self) -> str: ...
    @property
    def tool_calls(self) -> list[ToolCall]: ...
    @property
    def recoveries(self) -> list[Recovery]: ...
    @property
    def spliced(self) -> bool: ...


class Cell:
    """One output of the running notebook."""

    def __init__(self, shown: object) -> None:
        ipython = sys.modules.get("IPython")
        if not (ipython and hasattr(ipython.get_ipython(), "kernel")):
            raise UsageError("display() needs a notebook. Elsewhere, iterate the reply and print.")
        self._shown = shown
        self._handle = sys.modules["IPython.display"].display(shown, display_id=True)
        self._due = 0.0

    def refresh(self) -> None:
        """Redraw, unless that was just done."""
        if time.monotonic() >= self._due:
            self.draw()

    def draw(self) -> None:
        self._handle.update(self._shown)
        self._due = time.monotonic() + REDRAW_SECONDS


def render(reply: Shown, state: str) -> str:
    """The text with a numbered mark at each recovery, and below it what each was."""
    parts = []
    if reasoning := reply.reasoning:
        summary = '<summary style="cursor:pointer;display:list-item">Reasoning</summary>'
        parts.append(f'<details style="{_NOTE}">{summary}{_block(escape(reasoning))}</details>')
    parts.append(_block(_marked(reply)))
    if refusal := reply.refusal:
        parts.append(_block(f"<em>Refused:</em> {escape(refusal)}"))
    for call in reply.tool_calls:
        parts.append(_block(f"<code>{escape(call.name)}({escape(call.arguments)})</code>"))
    notes = [
        f"{_mark(number)} {escape(str(recovery))}"
        for number, recovery in enumerate(reply.recoveries, 1)
    ]
    notes.append(escape(state) + (". The text joins two generations." if reply.spliced else "."))
    parts += [f'<div style="{_NOTE};{_TEXT}">{note}</div>' for note in notes]
    # Without the classes, Jupyter would typeset whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _marked(reply: Shown) -> str:
    rest, parts = reply.text, []
    # From the end, so that a mark in text that was later replaced moves to where the new begins.
    for number, recovery in reversed(list(enumerate(reply.recoveries, 1))):
        parts += [escape(rest[recovery.position :]), _mark(number)]
        rest = rest[: recovery.position]
    return escape(rest) + "".join(reversed(parts))


def _mark(number: int) -> str:
    return f'<sup style="{_MARK}">{number}</sup>'


def _block(html: str) -> str:
    return f'<div style="{_TEXT}">{html}</div>'
