"""Ending a stream whose producer cannot, or will not, do so itself."""

from __future__ import annotations

from resumable.server._records import Meta, Record
from resumable.server.stores import Ref, State, Store, Write


def end_stream(store: Store, ref: Ref, outcome: str, ttl: float) -> bool:
    """End a stream on its producer's behalf. Return false if it had ended already."""
    return bool(store.append([Write(ref, None, [Record(None, outcome).dump()], True, ttl)]))


def lease_expired(state: State) -> bool:
    """Whether a stream's producer has been silent for longer than its lease."""
    return not state.ended and state.silent > Meta.load(state.meta).lease
