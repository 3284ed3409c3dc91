"""A background job, when it is not streamed: polling for its result."""

from __future__ import annotations

import json

from resumable.dialects._malformed import MALFORMED, malformed
from resumable.dialects.base import Dialect, Job
from resumable.errors import LimitError, TransportError
from resumable.wire.decoder import MAX_EVENT_BYTES
from resumable.wire.event import Event
from resumable.wire.messages import Head

POLL_SECONDS = 1.0


class Poll:
    """Reads the answers to asking for a job's result."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._body = bytearray()
        self._framed = False

    def wants(self, head: Head) -> bool:
        """Whether this can be the job."""
        return head.status == 200 and head.content_type.endswith("json")

    def accept(self, head: Head) -> None:
        """A wanted response begins."""
        self._body, self._framed = bytearray(), head.framed

    def feed(self, chunk: bytes) -> None:
        """Take one read of the body."""
        self._body += chunk
        if len(self._body) > MAX_EVENT_BYTES:
            raise LimitError(f"The job's result is larger than {MAX_EVENT_BYTES:,} bytes.")

    def events(self, dialect: Dialect) -> list[Event] | None:
        """The whole body as the events that led to it, or `None` while the job runs."""
        try:
            return self.job.replay(json.loads(self._body))
        except MALFORMED as error:
            if not self._framed:
                raise TransportError("The job's result was cut short, or is not JSON.") from error
            raise malformed(dialect, self._body.decode(errors="replace")) from error
