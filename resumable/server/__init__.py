"""Serve streams that any SSE client can resume, from any worker."""

from resumable.server.ending import Ending, Failed
from resumable.server.http import Incoming, Response
from resumable.server.production import Source
from resumable.server.relay import Relay
from resumable.server.stores import StoreError

__all__ = ["Ending", "Failed", "Incoming", "Relay", "Response", "Source", "StoreError"]
