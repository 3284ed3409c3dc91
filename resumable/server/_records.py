"""What the relay writes into a store and into event ids. Later releases must read all of it."""

from __future__ import annotations

import hashlib
import json
import re
import secrets
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec

from resumable.errors import UsageError
from resumable.server.stores import Ref, StoreError
from resumable.wire.messages import SPLICED, STREAM_ID_RULE, STREAM_ID_VALUE

VERSION = 1

Owner = str | int | UUID | None
StreamId = str | int | UUID

BAD_STREAM_ID = f"A stream id is {STREAM_ID_RULE}"
_EVENT_ID = re.compile(
    rf"({STREAM_ID_VALUE.pattern}):([0-9a-f]{{12}})(?:{re.escape(SPLICED)})?:(0|[1-9][0-9]{{0,14}})"
)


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


def new_ref(key: str) -> Ref:
    """A new run of the stream with this key."""
    return Ref(key, secrets.token_hex(6))


def event_id(stream_id: str, run: str, position: int, spliced: bool = False) -> str:
    """The text that `EventId.parse` reads."""
    return f"{stream_id}:{run}{SPLICED if spliced else ''}:{position}"


class EventId(NamedTuple):
    """An event's id, which holds all that a reader needs in order to resume."""

    stream_id: str
    run: str
    """Keeps a position from being applied to a later stream of the same name."""
    position: int

    @classmethod
    def parse(cls, text: str) -> EventId | None:
        """The id, or `None` if no relay could have sent it."""
        match = _EVENT_ID.fullmatch(text)
        return cls(match[1], match[2], int(match[3])) if match else None


class Meta(NamedTuple):
    """What every worker must know about a stream."""

    stage: Literal["reserved", "opening", "open", "cancelled"]
    """An opening stream may yet be withdrawn, so it is not shown to anyone. A cancelled one had
    already ended, and no task may take it over."""
    lease: float
    """After this many seconds of silence, the producer counts as lost."""
    fingerprint: str | None
    """A hash of the request that started the stream."""
    headers: dict[str, str]
    holder: str = ""
    """Tells apart the tasks that race for one reserved stream."""
    origin: str = ""
    """For a task's stream, its first run. Event ids hold this one, so that they outlast a retry."""

    def dump(self) -> str:
        return json.dumps({"version": VERSION, **self._asdict()})

    @classmethod
    def load(cls, text: str) -> Meta:
        fields = json.loads(text)
        if fields["version"] != VERSION:
            raise StoreError(
                f"A stream has format {fields['version']}, and this release reads format "
                f"{VERSION}. Upgrade resumable."
            )
        return cls(**{name: fields[name] for name in cls._fields if name in fields})


class Record(msgspec.Struct, omit_defaults=True, gc=False):
    """One entry of a log: an event, or the outcome, which may bring its own last event."""

    event: str = ""
    data: str = ""
    outcome: str = ""
    spliced: bool = False
    """A gateway has joined two generations, at this event or before it."""

    def dump(self) -> str:
        try:
            return _encode(self).decode()
        except (UnicodeEncodeError, TypeError):  # msgspec takes no lone surrogate or str subclass.
            return json.dumps({k: v for k, v in msgspec.structs.asdict(self).items() if v})

    @staticmethod
    def load(text: str) -> Record:
        try:
            return _decode(text)
        except msgspec.DecodeError:
            return Record(**json.loads(text))


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Record).decode
