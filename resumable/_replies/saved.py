"""A reply's state as a checkpoint holds it. It has no credential, and nothing of a fallback."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Triple = Annotated[list[str], Meta(min_length=3, max_length=3)]


class Saved(Struct, kw_only=True):
    """Format 1. The manual's reference describes the fields."""

    position: _Count
    finished: bool
    tracks: dict[str, str]
    pieces: _Count
    mid_reasoning: bool
    calling: bool = False
    sent: bool
    stream_id: str | None
    opened: bool
    confirmed: bool
    job: str | None
    seed: _Count
    server: _Triple
    by_prompt_only: bool
    refused: str | None = None
    spliced: bool
    earlier_usage: dict[str, Any] | None
    usage: dict[str, Any] | None
    finish_reason: str | None
    tool_calls: list[_Triple]
