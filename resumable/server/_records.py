"""What the relay writes into a store and into event ids. Later releases must read all of it."""

from __future__ import annotations

import hashlib
import json
import re
from typing import Literal, NamedTuple
from uuid import UUID

from resumable.errors import UsageError
from resumable.server.stores import StoreError
from resumable.wire.event import Event
from resumable.wire.messages import STREAM_ID_RULE, STREAM_ID_VALUE

VERSION = 1

Owner = str | int | UUID | None
StreamId = str | int | UUID

BAD_STREAM_ID = f"A stream id is {STREAM_ID_RULE}"
_EVENT_ID = re.compile(rf"({STREAM_ID_VALUE.pattern}):([0-9a-f]{{12}}):([1-9][0-9]{{0,14}})")


def stream_name(stream_id: StreamId) -> str:
    """The id as text. A framework's routes may have made a number or a UUID of it."""
    if not isinstance(stream_id, StreamId):
        raise UsageError(f"A stream id is a str, int or UUID, not {type(stream_id).__name__}.")
    return str(stream_id)


def stream_key(owner: Owner, stream_id: str) -> str:
    """A stream's key in the store. It includes the owner, so two owners may use one id."""
    # The `str` of any other object may be equal for two users, or vary for one.
    if not isinstance(owner, Owner) or isinstance(owner, bool) or owner == "":
        raise UsageError("`owner` is a user's id, as a str, int or UUID, or None for anyone.")
    name = json.dumps([None if owner is None else str(owner), stream_id])
    return hashlib.sha256(name.encode()).hexdigest()[:32]


class EventId(NamedTuple):
    """An event's id, which holds all that a reader needs in order to resume."""

    stream_id: str
    run: str
    """Keeps a position from being applied to a later stream of the same name."""
    position: int

    def __str__(self) -> str:
        return f"{self.stream_id}:{self.run}:{self.position}"

    @classmethod
    def parse(cls, text: str) -> EventId | None:
        """The id, or `None` if no relay could have sent it."""
        match = _EVENT_ID.fullmatch(text)
        return cls(match[1], match[2], int(match[3])) if match else None


class Meta(NamedTuple):
    """What every worker must know about a stream."""

    stage: Literal["reserved", "opening", "open"]
    """An opening stream may yet be withdrawn, so it is not shown to anyone."""
    lease: float
    """After this many seconds of silence, the producer counts as lost."""
    fingerprint: str | None
    """A hash of the request that started the stream."""
    headers: dict[str, str]
    holder: str = ""
    """Tells apart the tasks that race for one reserved stream."""

    def dump(self) -> str:
        """The stored form."""
        return json.dumps({"version": VERSION, **self._asdict()})

    @classmethod
    def load(cls, text: str) -> Meta:
        """Read the stored form."""
        fields = json.loads(text)
        if fields["version"] != VERSION:
            raise StoreError(
                f"A stream has format {fields['version']}, and this release reads format "
                f"{VERSION}. Upgrade resumable."
            )
        return cls(*(fields[name] for name in cls._fields))


class Record(NamedTuple):
    """One entry of a log: an event, or the outcome, which may bring its own last event."""

    event: Event | None = None
    outcome: str | None = None

    def dump(self) -> str:
        """The stored form, which is ASCII."""
        fields = {"event": self.event.event, "data": self.event.data} if self.event else {}
        if self.outcome:
            fields["outcome"] = self.outcome
        return json.dumps(fields)

    @classmethod
    def load(cls, text: str) -> Record:
        """Read the stored form."""
        fields = json.loads(text)
        event = Event(fields["data"], fields["event"]) if "data" in fields else None
        return cls(event, fields.get("outcome"))
