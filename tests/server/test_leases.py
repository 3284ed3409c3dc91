"""A producer that is alive is never declared lost."""

import ctypes
import threading
import time

import pytest

from resumable.server import _leases
from resumable.server._records import Meta, new_ref, stream_key
from resumable.server.stores import MemoryStore, open_store
from tests.platforms import WINDOWS
from tests.server.support import Reader, Tap, summary


def step_clock(monkeypatch, seconds):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + seconds)


@pytest.mark.parametrize("step", [30, 86_400, -86_400])
def test_step_of_the_clock_loses_no_stream(open_relay, sqlite_url, monkeypatch, step):
    tap, other = Tap("a"), open_relay(sqlite_url, lease=1)
    Reader(open_relay(sqlite_url, lease=1), lambda: tap).take(1)
    _leases.producing.clear()  # As if the reader were in another process.
    step_clock(monkeypatch, step)
    reader = Reader(other)
    threading.Timer(0.3, tap.put, ("b", None)).start()
    assert summary(reader.rest()) == ["a", "b", "<end>"]


def test_dead_producer_is_lost_although_the_clock_was_set_back(open_relay, sqlite_url, monkeypatch):
    store = open_store(sqlite_url)
    store.create(new_ref(stream_key("ann", "s")), Meta("open", 0.1, None, {}).dump(), 60)
    step_clock(monkeypatch, -3600)
    assert summary(Reader(open_relay(store, lease=0.1)).rest()) == ["<lost>"]


def test_producer_that_holds_the_gil_is_not_lost_in_its_own_process(open_relay):
    def produce():
        yield "a"
        for _ in range(3):
            ctypes.PyDLL("kernel32").Sleep(100) if WINDOWS else ctypes.PyDLL(None).usleep(100_000)
        yield "b"

    store = MemoryStore()
    Reader(open_relay(store, lease=0.04), produce)
    assert summary(Reader(open_relay(store, lease=0.04)).rest()) == ["a", "b", "<end>"]
