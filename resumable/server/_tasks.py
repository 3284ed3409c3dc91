"""Which delivery of a task may produce a stream, and what it must repeat first.

A retry takes a stream over under a new run, so the store refuses whatever the earlier delivery
still writes. Readers do not notice, because event ids keep the first run, the stream's `origin`.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass

from resumable.server._ending import REPAIRABLE
from resumable.server._leases import Leases, is_produced_here, page_after, stored_outcome
from resumable.server._limits import Limits
from resumable.server._records import Meta, Record, new_ref
from resumable.server.stores import Ref, State, Store, StoreError


@dataclass
class Tasks:
    """Hands streams to the tasks that publish them."""

    _store: Store
    _limits: Limits
    _leases: Leases

    def take(self, key: str) -> tuple[Ref, int] | None:
        """The stream to produce and the number of events that it has, or `None` to run nothing."""
        store, keep = self._store, self._limits.lease + self._limits.ttl
        while True:
            ref, state = new_ref(key), store.lookup([key]).get(key)
            meta = Meta("open", self._limits.lease, None, {}, secrets.token_hex(8), ref.run)
            if not state:
                if store.create(ref, meta.dump(), keep):
                    return ref, 0
                continue
            old = Meta.load(state.meta)
            meta = meta._replace(origin=old.origin)
            if old.stage == "reserved" and not state.ended:
                # Time spent in a queue does not count as time without a reader.
                store.touch([state.ref])
                if store.update(state.ref, state.meta, meta.dump()):
                    return state.ref, 0
            elif not old.origin or old.stage == "cancelled" or not self._has_failed(state):
                return None
            elif store.reopen(state, ref.run, meta.dump(), keep):
                return ref, state.length - state.ended

    def forbid_retry(self, state: State) -> bool:
        """Keep any task from taking over an ended stream. Return false if one just has."""
        meta = Meta.load(state.meta)
        cancelled = meta._replace(stage="cancelled").dump()
        return not meta.origin or self._store.update(state.ref, state.meta, cancelled)

    def stored(self, ref: Ref, length: int) -> Iterator[Record]:
        """The records that an earlier delivery left."""
        position = 0
        while position < length:
            if not (page := page_after(self._store, ref, position)):
                raise StoreError("The stream cannot be repaired: some of it has left the store.")
            yield from (Record.load(entry.text) for entry in page[: length - position])
            position += len(page)

    def _has_failed(self, state: State) -> bool:
        """Whether to try a takeover. If the stream changes meanwhile, `reopen` refuses it.

        A task is redelivered as soon as its worker dies, when its stream still seems to be running.
        So this waits until the lease is either renewed or over.
        """
        if state.ended:
            return stored_outcome(self._store, state) in REPAIRABLE
        key, began = state.ref.key, time.monotonic()
        while not is_produced_here(state.ref):
            watched = time.monotonic() - began
            now = self._store.lookup([key]).get(key)
            if not now or now.ref != state.ref or now.ended:
                return True
            if now.length > state.length or -1 < now.silent < watched - 0.01:
                return False
            if self._leases.expired(now, to_take_over=True):
                return True
            time.sleep(self._limits.tick / 4)
        return False
