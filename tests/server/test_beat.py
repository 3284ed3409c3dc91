"""Producers that rest between reads all get their turn, however many they are."""

import math

from resumable.server._limits import Limits
from resumable.server._threads import Beat, start_thread
from resumable.server._writer import Writer
from resumable.server.stores import MemoryStore


def test_writer_that_closes_first_gives_every_resting_producer_its_turn(monkeypatch):
    monkeypatch.setattr(Beat, "TURNS", 2)
    writer = Writer(MemoryStore(), Limits(60, 60, 60, 100, 9, math.inf, None, 0.001), list)
    beat = writer._beat
    turns = [beat.line_up() for _ in range(9)]
    producers = [start_thread("producer", lambda turn=turn: beat.rest(turn)) for turn in turns]
    writer.expect_expiry(0)
    writer.close(0)
    for producer in producers:
        producer.join(10)
        assert not producer.is_alive()
