"""The tests that every store must pass, for pytest.

Subclass `StoreContract` under a name that starts with `Test`, and give it a `store` fixture.
"""

from __future__ import annotations

import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from resumable.server import Incoming, Relay
from resumable.server.stores import PAGE, Entry, Ref, State, Store, Write

LONG = 60.0


def _new_ref(key: str | None = None) -> Ref:
    return Ref(key or secrets.token_hex(16), secrets.token_hex(6))


def _stream(store: Store, *entries: str) -> Ref:
    ref = _new_ref()
    assert store.create(ref, "meta", LONG)
    if entries:
        assert _append(store, ref, 0, *entries)
    return ref


def _append(store: Store, ref: Ref, after: int | None, *entries: str, last: bool = False) -> bool:
    return store.append([Write(ref, after, entries, last, LONG)]) == {ref}


def _state(store: Store, ref: Ref) -> State:
    return store.lookup([ref.key])[ref.key]


def _texts(store: Store, ref: Ref) -> list[str]:
    return [entry.text for entry in store.read({ref: 0}).get(ref, [])]


class StoreContract:
    """Each test takes the `store` fixture, and uses random keys, so the store need not be empty."""

    def test_new_stream_is_empty_and_keeps_its_meta(self, store: Store) -> None:
        ref = _stream(store)
        assert _state(store, ref)[:4] == (ref, "meta", 0, False)
        assert store.read({ref: 0}) == {}

    def test_unknown_stream_is_left_out_and_never_made(self, store: Store) -> None:
        ref = _new_ref()
        assert not _append(store, ref, None, "a")
        assert not store.update(ref, "meta", "new")
        store.touch([ref])
        store.delete(ref)
        assert store.lookup([ref.key]) == {}
        assert store.read({ref: 0}) == {}

    def test_one_of_racing_creates_wins_and_can_ask_again(self, store: Store) -> None:
        key = _new_ref().key
        refs = [_new_ref(key) for _ in range(8)]
        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(lambda ref: store.create(ref, ref.run, LONG), refs))
        assert won.count(True) == 1
        winner = refs[won.index(True)]
        assert _state(store, winner)[:2] == (winner, winner.run)
        assert store.create(winner, winner.run, LONG)

    def test_one_of_racing_updates_wins_and_can_ask_again(self, store: Store) -> None:
        ref = _stream(store)
        with ThreadPoolExecutor(8) as pool:
            won = list(pool.map(lambda new: store.update(ref, "meta", new), "01234567"))
        assert won.count(True) == 1
        assert _state(store, ref).meta == str(won.index(True))
        assert store.update(ref, "meta", str(won.index(True)))

    def test_entries_come_back_unchanged_after_any_position(self, store: Store) -> None:
        texts = ['{"data": "a\\nb\\u0000\\ud83d"}', "007", "null", "é 😀", "x" * 200_000]
        ref = _stream(store, *texts)
        entries = [Entry(*pair) for pair in enumerate(texts, 1)]
        for position in range(len(texts)):
            assert store.read({ref: position}) == {ref: entries[position:]}
        assert store.read({ref: len(texts)}) == {}

    def test_long_log_is_read_in_pages(self, store: Store) -> None:
        ref = _stream(store, *["x"] * PAGE)
        assert _append(store, ref, PAGE, "y")
        assert [entry.position for entry in store.read({ref: 0})[ref]] == [*range(1, PAGE + 1)]
        assert store.read({ref: PAGE}) == {ref: [Entry(PAGE + 1, "y")]}

    def test_write_sent_twice_is_stored_once(self, store: Store) -> None:
        ref = _stream(store, "a", "b")
        assert _append(store, ref, 0, "a", "b")
        assert _append(store, ref, 0, "a", "b", "c")
        assert _texts(store, ref) == ["a", "b", "c"]

    def test_write_that_would_leave_a_gap_is_refused(self, store: Store) -> None:
        ref = _stream(store, "a")
        assert not _append(store, ref, 2, "c")
        assert _texts(store, ref) == ["a"]

    def test_first_ending_wins(self, store: Store) -> None:
        ref = _stream(store, "a")
        assert _append(store, ref, None, "cancelled", last=True)
        assert not _append(store, ref, 1, "b", "done", last=True)
        assert not _append(store, ref, 1)
        assert _texts(store, ref) == ["a", "cancelled"]
        assert _state(store, ref)[2:4] == (2, True)

    def test_refused_write_leaves_the_rest_of_its_batch_alone(self, store: Store) -> None:
        first, unknown, last = _stream(store), _new_ref(), _stream(store)
        refs = [first, unknown, last]
        assert store.append([Write(ref, 0, [ref.run], False, LONG) for ref in refs]) == {
            first,
            last,
        }
        pages = store.read(dict.fromkeys(refs, 0))
        assert pages == {ref: [Entry(1, ref.run)] for ref in (first, last)}
        assert store.lookup([ref.key for ref in refs]).keys() == {first.key, last.key}

    def test_earlier_run_cannot_reach_a_later_one(self, store: Store) -> None:
        old = _stream(store, "old", "older")
        store.delete(old)
        new = _new_ref(old.key)
        assert store.create(new, "meta", LONG)
        assert _append(store, new, 0, "new")
        assert not _append(store, old, None, "late")
        assert not store.update(old, "meta", "late")
        store.delete(old)
        assert store.read({old: 0}) == {}
        assert _texts(store, new) == ["new"]

    def test_reopened_stream_keeps_all_but_its_ending_and_shuts_out_the_old_run(
        self, store: Store
    ) -> None:
        for entries, ended in ((["a", "é"], True), (["a", "é"], False), ([], True), ([], False)):
            old = _stream(store, *entries)
            assert _append(store, old, None, *["failed"] * ended, last=ended)
            state, new, rival = _state(store, old), _new_ref(old.key), _new_ref(old.key)
            assert store.reopen(state, new.run, "new", LONG)
            assert store.reopen(state, new.run, "new", LONG)
            assert not store.reopen(state, rival.run, "rival", LONG)
            assert _state(store, new)[:4] == (new, "new", len(entries), False)
            assert not _append(store, old, len(entries), "late")
            assert _append(store, new, len(entries), "c")
            assert (_texts(store, new), _texts(store, old)) == ([*entries, "c"], [])

    def test_stream_that_has_changed_is_not_reopened(self, store: Store) -> None:
        grown, updated = refs = [_stream(store), _stream(store)]
        states = [_state(store, ref) for ref in refs]
        assert _append(store, grown, 0, "a")
        assert store.update(updated, "meta", "new")
        assert not any(store.reopen(state, _new_ref().run, "new", LONG) for state in states)

    def test_writing_resets_silence_and_touching_resets_unread_time(self, store: Store) -> None:
        appended, updated, touched = refs = [_stream(store) for _ in range(3)]
        time.sleep(0.05)
        assert _append(store, appended, 0)
        assert store.update(updated, "meta", "new")
        store.touch([touched])
        states = store.lookup([ref.key for ref in refs])
        assert states[appended.key].unread - states[appended.key].silent > 0.03
        assert states[updated.key].unread - states[updated.key].silent > 0.03
        assert states[touched.key].silent - states[touched.key].unread > 0.03

    def test_expired_stream_is_unknown_and_frees_its_key(self, store: Store) -> None:
        unwritten, written, kept = _new_ref(), _stream(store), _stream(store, "a")
        assert store.create(unwritten, "meta", 0.02)
        assert store.append([Write(written, 0, ["a"], False, 0.02)])
        time.sleep(0.05)
        assert store.lookup([unwritten.key, written.key]) == {}
        assert store.read({written: 0}) == {}
        assert not _append(store, written, 1, "b")
        again = _new_ref(written.key)
        assert store.create(again, "meta", LONG)
        store.sweep()
        assert (_texts(store, again), _texts(store, kept)) == ([], ["a"])

    def test_waiting_read_returns_at_an_append(self, store: Store) -> None:
        quiet, busy = _stream(store), _stream(store)
        timer = threading.Timer(0.05, _append, (store, busy, 0, "a"))
        timer.start()
        assert store.read({quiet: 0, busy: 0}, 4) == {busy: [Entry(1, "a")]}
        timer.join()

    def test_waiting_read_returns_nothing_at_its_timeout(self, store: Store) -> None:
        assert store.read({_stream(store): 0}, 0.02) == {}

    def test_wake_ends_one_wait_even_if_it_comes_first(self, store: Store) -> None:
        ref = _stream(store)
        store.wake()
        assert store.read({ref: 0}) == {}
        with ThreadPoolExecutor(1) as pool:
            woken = pool.submit(store.read, {ref: 0}, LONG)
            assert woken.result(4) == {}
            waiting = pool.submit(store.read, {ref: 0}, 4)
            time.sleep(0.05)
            assert _append(store, ref, 0, "a")
            assert waiting.result() == {ref: [Entry(1, "a")]}

    def test_relay_serves_a_stream_from_it(self, store: Store) -> None:
        relay = Relay(store)
        try:
            response = relay.respond(Incoming("GET", "/", {}), lambda: ["a", "b"], owner=None)
            lines = b"".join(response({}, lambda *_: None)).splitlines()
        finally:
            relay.close()
        data = [line for line in lines if line.startswith(b"data:")]
        assert data == [b"data: a", b"data: b", b"data: done"]
