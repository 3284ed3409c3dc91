"""The duplicate and gap check: which events at the start of a reconnect are a replay.

Equal ids do not mean duplicates, since events inherit and share them. So an event is dropped only
between a reconnect and the first new id, and only if it matches a delivered one by id and content.
A replay that is longer than the window is checked as a whole, against a running hash.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from resumable._events.history import History, Mark, mark_of
from resumable._events.id_order import REJOIN, IdOrder
from resumable._events.restart import RestartFilter
from resumable.errors import DivergedError, GapError, NotResumableError
from resumable.strategies.base import State
from resumable.wire._status import quote
from resumable.wire.event import SILENT, Event


class ReplayFilter:
    """Filters one connection against the history as it stood at the cut."""

    def __init__(self, history: History, last_id: str | None, state: State, asked: bool) -> None:
        """A lenient state's filter never raises: whatever it cannot explain counts as new.

        If the last id's events were `asked` for again, they may come in any order, or not at all.
        """
        self.dropped = 0
        """How many dropped events had an id of their own. Any server may repeat the others."""
        self._lenient = state.deduplicate == "lenient"
        self._allow_gaps = state.allow_gaps or self._lenient
        self._by_cursor = state.id_kind == "cursor"
        self._last_id = last_id
        self._first, self._lead, self._whole = history.first, history.lead, history.whole
        self._head, self._complete = history.head, history.complete
        self._latest, self._tail = history.latest, history.latest.tail_counts()

        self._with_ids: list[Mark] = []
        """The window's events that have an id of their own."""
        self._idless_under: dict[str | None, Counter[Mark]] = defaultdict(Counter)
        """The window's other events, by the id that they inherited."""
        for mark in history.window:
            if mark.id is None:
                self._idless_under[self._with_ids[-1].id if self._with_ids else None][mark] += 1
            else:
                self._with_ids.append(mark)
        self._asked = Counter(mark for mark in self._with_ids if asked and mark.id == last_id)
        ids = list(dict.fromkeys(mark.id or "" for mark in self._with_ids))
        self._order = IdOrder(ids if len(ids) > len(history.ids) else history.ids)
        self._ids = {*ids, *history.ids, *([self._first.id] if self._first else ())}
        self._idless_sums = {mark.crc for marks in self._idless_under.values() for mark in marks}
        self._idless_sums.update(self._head[: self._lead.count])
        self._most_held = self._lead.count + max(
            map(Counter.total, self._idless_under.values()), default=0
        )

        self._last_replayed: Mark | None = None
        """The latest replayed event that had an id."""
        self._expected_at = 0
        """Where in `_with_ids` the next replayed event is expected."""
        self._skipped: Counter[Mark] = Counter()
        """The id-less events that were dropped under that id."""
        self._passed: Counter[str] = Counter()
        """How many id-less events were passed on as new, by type."""
        self._held: list[Event] = []
        self._restart: RestartFilter | None = None
        self._tail_verified = self._greeted = False
        self._new_ids = self._idle = 0
        self._live = False
        """The replay is over, and events are passed on."""
        self._watching = False
        """Later ids are still checked, in case the first unknown id was an old one."""
        self._rising = False

    @property
    def only_repeated(self) -> bool:
        """Whether all that was asked for again has come, and nothing new."""
        return bool(self._asked) and not (self._asked.total() or self._live)

    def feed(self, events: list[Event]) -> Iterable[Event]:
        """Return the events that are new."""
        if self._live and not self._watching:
            return events
        if self._new_ids > 1 and self._live and self._ids.isdisjoint([e.id for e in events]):
            return events
        return self._sift(events)

    def release(self) -> list[Event]:
        """Return the id-less events that were held until an id showed if they are a replay."""
        held, self._held = self._held, []
        return held

    def finish(self) -> None:
        """Raise if the stream ends in the middle of a replay."""
        if self._restart or (not self._live and self._stopped_short()):
            self._refuse(DivergedError("The server ended a replay before it reached the cut."))

    def _sift(self, events: list[Event]) -> Iterator[Event]:
        for event in events:
            mark = mark_of(event)
            self._idle = self._idle + 1 if mark.name in SILENT else 0
            if self._watching and mark.id is not None and not _is_empty(event):
                self._watch(mark)
            if self._live:
                yield event
            elif self._restart and self._skip_restart(self._restart, event):
                continue
            elif self._greeted and self._is_early(mark):
                raise _other_content()
            elif mark.id is None:
                yield from self._without_id(event, mark)
            elif not self._is_replay(event, mark):
                yield from self._with_id(event, mark.id)

    def _without_id(self, event: Event, mark: Mark) -> Iterator[Event]:
        if self._is_idless_replay(event, mark):
            return
        if event.inherited:  # A replayed event's id must not move the position back.
            event = Event(event.data, event.event, self._last_id, self._last_id is not None)
        if mark.name in SILENT:
            # Two heartbeats in a row show that the server is idle, so no replay is under way.
            yield from self.release() if self._idle > 1 else ()
            yield event
            return
        # An event that was seen before may begin a longer replay, so it waits for the next id.
        self._held.append(event)
        if (
            self._last_replayed
            or mark.crc not in self._idless_sums
            or len(self._held) > self._most_held
        ):
            self._passed[mark.name] += 1
            yield from self.release()
        elif len(self._held) == len(self._head) < self._lead.count:
            self._refuse(NotResumableError("The server replays too many events without an id."))

    def _is_idless_replay(self, event: Event, mark: Mark) -> bool:
        """Ignores order and omissions, since greetings move and pings are seldom replayed."""
        latest, anchor = self._latest, self._last_replayed
        if self._tail_verified:
            return False
        times = self._idless_under[anchor.id][mark] if anchor and anchor.id != self._last_id else 0
        # Only greetings may precede a replay, and no more than the first connection began with.
        if not times and (anchor or self._skipped or self._passed[mark.name] <= self._lead.count):
            if mark == latest.tail_first and not latest.tail_complete:
                return self._begin_restart(RestartFilter(latest.tail_run), event)
            times = self._tail[mark]
            if times == 1 and not latest.tail_complete and mark.name not in SILENT:
                self._refuse(NotResumableError("The server replays too many events without an id."))
        replay = self._skipped[mark] < times
        if replay:
            self._skipped[mark] += 1
        return replay

    def _is_replay(self, event: Event, mark: Mark) -> bool:
        latest = self._latest
        # This is the first event of the latest id, and more events share that than are remembered.
        beyond = mark == latest.opener and latest.sharing > sum(
            o.id == mark.id for o in self._with_ids
        )
        index = None if beyond and not self._last_replayed else self._find(mark)
        if index is None and (self._last_replayed or not (beyond or mark == self._first)):
            return False
        if not self._last_replayed or self._last_replayed.id != mark.id:
            self._skipped.clear()
        self._last_replayed = mark
        self._held.clear()
        self.dropped += mark.name not in SILENT and mark not in self._asked
        if index is not None:
            self._expected_at = index + 1
        elif mark == self._first:
            self._expected_at = len(self._with_ids)
            self._begin_restart(RestartFilter(self._whole, self._head, self._lead), event)
        else:
            self._refuse(NotResumableError("The server replays too many events under one id."))
        return True

    def _find(self, mark: Mark) -> int | None:
        if self._asked[mark]:
            self._asked[mark] -= 1
            return len(self._with_ids) - 1
        # A replay may start again. But the latest id may bring the same content a second time.
        for start in (self._expected_at,) if mark.id == self._last_id else (self._expected_at, 0):
            try:
                return self._with_ids.index(mark, start)
            except ValueError:
                continue
        return None

    def _with_id(self, event: Event, id_: str) -> Iterator[Event]:
        old = id_ != self._last_id and (id_ in self._ids or self._order.goes_back_to(id_))
        if old and _is_empty(event):
            return  # It would only move the position back.
        if id_ != self._last_id:
            self._check_new_id(id_)
            self._live, self._watching, self._new_ids = True, not self._last_replayed, 1
        elif not _is_empty(event):
            if self._last_replayed and any(
                old.id == id_ for old in self._with_ids[self._expected_at :]
            ):
                self._refuse(_changed(id_))
            self._live = not self._asked.total()
        yield from self.release()
        yield event

    def _check_new_id(self, id_: str) -> None:
        if id_ in self._ids:
            self._refuse(_changed(id_))
        if self._stopped_short():
            message = f"The server left a replay before the cut, for id {quote(id_)}."
            self._refuse(DivergedError(message).advise(REJOIN))
        self._rising = self._order.rises_to(id_)
        # If the window holds every event, a replay would have been found.
        if self._order.goes_back_to(id_) and (self._order.sure or not self._complete):
            self._refuse(
                DivergedError(
                    f"Asked for what follows id {quote(self._last_id or '')}, the server went back "
                    f"to {quote(id_)}, too far to tell a replay from new events."
                ).advise(REJOIN)
            )
        replayed = max(self._skipped.total(), self._tail_verified * self._latest.tail_run.count)
        if not self._allow_gaps and self._order.skipped_before(id_) > replayed:
            raise GapError(
                f"Ids rose by one up to {self._last_id}, and the server resumed at {id_}, so "
                "events are missing."
            ).advise(*self._order.gap_advice(self._by_cursor, bool(self._last_replayed)))

    def _stopped_short(self) -> bool:
        """Whether a replay stopped with events of its type still due. One event is no replay."""
        name = self._last_replayed.name if self._last_replayed and self.dropped > 1 else ""
        return name not in SILENT and any(
            old.name == name for old in self._with_ids[self._expected_at :]
        )

    def _watch(self, mark: Mark) -> None:
        """Raise if a delivered event follows ids that were taken for new, since those were old."""
        known = mark.id in self._ids and (mark == self._first or mark in self._with_ids)
        if not known and (self._with_ids or mark.id != self._last_id):
            self._new_ids += 1
            self._watching = not self._rising
            return
        # A single unknown id may have been a greeting. But if the window's oldest event follows
        # it, it may just as well have been the forgotten event before that one.
        greeting = known and self._new_ids == 1 and (self._complete or [mark] != self._with_ids[:1])
        if not greeting:
            self._refuse(
                DivergedError(
                    f"Id {quote(mark.id or '')} came again, so the {self._new_ids} events since "
                    "the reconnect were old ones, too far back to recognize."
                )
            )
        self._live = self._watching = False

    def _is_early(self, mark: Mark) -> bool:
        """Whether this is one of the first events, and neither a ping nor an expected replay."""
        return self._head.count(mark.crc) == 1 and mark not in (*self._with_ids, *self._tail)

    def _begin_restart(self, restart: RestartFilter, event: Event) -> bool:
        self._restart = restart
        return self._skip_restart(restart, event)

    def _skip_restart(self, restart: RestartFilter, event: Event) -> bool:
        same = restart.skip(event)
        if (
            not same
            and restart.dropped == 2
            and self._last_replayed
            and self._last_replayed == self._first
        ):
            # Only the first event matched, so it may be a greeting that has an id.
            self._restart, self._greeted = None, not self._lenient
            return False
        if not same:
            self._refuse(_other_content())
        if restart.over or not same:
            self._restart, self._tail_verified = None, same
        self.dropped += restart.dropped > 1 and not event.inherited and event.event not in SILENT
        return same

    def _refuse(self, error: NotResumableError) -> None:
        if self._by_cursor:
            error.advice = ()  # `Rejoin()` would not send the position.
        if not self._lenient:
            raise error


def _is_empty(event: Event) -> bool:
    """Whether this is a heartbeat, or a block that only sets the id."""
    return event.event in SILENT or (event.event == "message" and not event.data)


def _other_content() -> DivergedError:
    return DivergedError("The server replayed the stream from far back, with other content.")


def _changed(id_: str) -> DivergedError:
    return DivergedError(
        f"The server sent id {quote(id_)} again with other content, so this is not the stream "
        f"that was cut."
    ).advise(REJOIN)
