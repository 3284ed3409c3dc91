"""Serve streams that any SSE client can resume, from any worker."""

from resumable.server._ending import Ending, Failed
from resumable.server._http import Incoming, Response
from resumable.server._production import Source
from resumable.server._relay import Relay
from resumable.server.stores import StoreError

__all__ = ["Ending", "Failed", "Incoming", "Relay", "Response", "Source", "StoreError"]
