"""Servers and a proxy that break on purpose, for testing code that reads streams."""

from resumable.testing.exchange import Exchange
from resumable.testing.server import LoopbackServer

__all__ = ["Exchange", "LoopbackServer"]
