"""The check of an event stream: read a few events, hang up, and ask for the same ones by id."""

from __future__ import annotations

from contextlib import suppress

from resumable import dialects
from resumable.cli._check.comparison import (
    Landing,
    agree,
    compare,
    held_back,
    repeats,
    resume_points,
)
from resumable.cli._check.probe import Probe, Sample, Stop
from resumable.cli._check.report import Findings, Verdict, does_not, resumes, unknown
from resumable.errors import HTTPStatusError, NotResumableError, TransportError
from resumable.strategies._auto import Auto
from resumable.strategies._last_event_id import LastEventId
from resumable.strategies.base import Cut, Strategy, StreamSpec
from resumable.wire._status import quote
from resumable.wire.framing import FRAMINGS
from resumable.wire.messages import Request

FEW = 6
MANY = 10_000
"""The last connection reads on, in search of the end marker."""

_RESTART = "Restart() (--strategy restart), which reads it again and skips what it verifies"
_REJOIN = "Rejoin() (--strategy rejoin), which accepts that events are missed"
_NONE = "none: a cut is an error"
_REGENERATE = "generate() or `resumable chat`, which recovers by a new generation, billed again"
_LONGER = "Try a longer --wait."

_FINDINGS = {
    # The columns are the findings on Last-Event-ID, replay and gap.
    Landing.EXACT: ("honoured", "none", "none"),
    Landing.OVERLAP: ("honoured", "the event with that id; resumable drops it", "none"),
    Landing.UNNAMED_LOST: ("honoured", "none", "events without an id were not sent again"),
    Landing.FROM_START: ("ignored", "everything, from the start", "none"),
    Landing.FROM_EARLIER: ("ignored", "recent events", "likely after a longer outage"),
    Landing.GAP: ("ignored", "none", "yes: events that followed the id were skipped"),
    Landing.CHANGED: ("ignored", "known ids came with other content", ""),
    Landing.NOTHING: ("", "", ""),
}
_FAILURES = {
    Landing.FROM_START: does_not("It starts over.", _RESTART),
    Landing.FROM_EARLIER: does_not("It sends recent events, whatever the id.", _REJOIN),
    Landing.GAP: does_not("Events sent during a cut are lost.", _REJOIN),
    Landing.CHANGED: does_not("Each connection is another stream.", _NONE),
    Landing.UNNAMED_LOST: unknown("It resumes if those events are only pings."),
    Landing.NOTHING: unknown(f"The reconnect brought too little. {_LONGER}"),
}


def check_feed(probe: Probe, request: Request, first: Sample, findings: Findings) -> Verdict:
    """`first` is what the first connection brought."""
    named = first.named
    findings["kind"] = (probe.framing or FRAMINGS[first.head.content_type]).upper()
    findings["held back"] = held_back(first)
    if not first.events:
        quiet = f"It is quiet, or a proxy holds its events back. {_LONGER}"
        reason = quiet if first.stop is Stop.TIME else "The stream ended without any."
        return unknown(f"No event arrived. {reason}")
    findings["end marker"] = _ending(first)
    findings["ids"] = f"on {len(named)} of {len(first.events)} events" if named else "none"
    if points := resume_points(first.events):
        return _check_ids(probe, request, first, points, findings)
    if named and len(named) < FEW:
        return unknown(f"It takes two different ids, and one arrived. {_LONGER}")
    if named:
        return unknown("Every event read has the same id, so none marks a place.")
    if len(first.events) < 2 and first.stop is not Stop.MARKER:
        return unknown(f"One event arrived, perhaps only a greeting. {_LONGER}")
    return _check_without_ids(probe, request, first, findings)


def _check_ids(
    probe: Probe, request: Request, first: Sample, points: list[int], findings: Findings
) -> Verdict:
    # A server that always sends its latest events can match one id by chance, but not then an
    # earlier one too. The very first id is avoided: from there, a replay looks like an overlap.
    later, earlier = points[-1], points[max(min(1, len(points) - 1), len(points) - 4)]
    asked: list[str] = []
    for point in dict.fromkeys((later, earlier)):
        asked.append(quote(first.events[point].id or "", 80))
        try:
            with probe.open(_resume(LastEventId(), request, first, point)) as response:
                again = response.sample(MANY if point == earlier else FEW)
        except HTTPStatusError as error:
            status = error.status_code
            if error.transient or not 400 <= status < 500 or status in (401, 403):
                raise
            findings["Last-Event-ID"] = f"refused (sent {asked[-1]})"
            return does_not(error.problem, _fallback(request, _NONE))
        outcome = compare(first.events, point, again)
        use, replay, gap = _FINDINGS[outcome]
        sent = use and f"{use} (sent {', then '.join(asked)})"
        findings |= {"Last-Event-ID": sent, "replay": replay, "gap": gap}
        if first.stop is not Stop.MARKER and (again.stop is not Stop.ENOUGH or point == earlier):
            findings["end marker"] = _ending(again)
        if verdict := _FAILURES.get(outcome):
            strategy = verdict.strategy and _fallback(request, verdict.strategy)
            return verdict._replace(strategy=strategy)
    return resumes(_strategy(request, first, earlier))


def _check_without_ids(
    probe: Probe, request: Request, first: Sample, findings: Findings
) -> Verdict:
    if dialects.detect(request.url):
        reason = "A background job resumes by a cursor, which generate() uses and this does not."
        if _is_background(request):
            return unknown(reason)
        return does_not("There is no id to resume from.", _REGENERATE)
    with probe.open(request) as response:
        again = response.sample(MANY)
    if first.stop is not Stop.MARKER:
        findings["end marker"] = _ending(again)
    whole = first.stop in (Stop.MARKER, Stop.CLOSED) and first.events == again.events
    if whole or repeats(first.events, again.events):
        replay, strategy = "everything, from the start", _RESTART
    elif agree(first.events, again.events):
        replay, strategy = "cannot tell: too few different events arrived", ""
    else:
        replay = "none: a second connection brought other events"
        strategy = _REJOIN if request.method == "GET" else _NONE
    findings["replay"] = replay
    reason = "There is no id to resume from. If it takes a position in the request, use Cursor."
    return does_not(reason, strategy)


def _resume(strategy: Strategy, request: Request, first: Sample, point: int) -> Request:
    """The request that the library itself would send after a cut at this point."""
    state = strategy.start(StreamSpec(request))
    state.accept(first.head)
    cut = Cut(TransportError("The check hung up."), point + 1, first.events[point].id)
    return state.next_request(cut)


def _strategy(request: Request, first: Sample, point: int) -> str:
    try:
        _resume(Auto(), request, first, point)
    except NotResumableError:
        return (
            f"LastEventId() (--strategy last-event-id): the default won't resend a {request.method}"
        )
    return "the default, which uses LastEventId"


def _fallback(request: Request, otherwise: str) -> str:
    if dialects.detect(request.url):
        return _REGENERATE
    # A second POST joins nothing: it starts a job of its own.
    return _NONE if otherwise == _REJOIN and request.method != "GET" else otherwise


def _is_background(request: Request) -> bool:
    with suppress(ValueError, AttributeError, RecursionError):
        return bool(request.json().get("background"))
    return False


def _ending(sample: Sample) -> str:
    if sample.stop is Stop.MARKER:
        if not sample.marker:
            return "status 204"
        return "event: end" if sample.marker.event == "end" else "data: [DONE]"
    if sample.stop is Stop.CUT:
        return "not reached: the connection was cut"
    if sample.stop is not Stop.CLOSED:
        return "not reached: the stream was still going; if it is a live feed, use --until forever"
    if FRAMINGS.get(sample.head.content_type) == "ndjson" and sample.head.framed:
        return "none needed: HTTP framing shows where NDJSON ends"
    names = [event.event for event in sample.events]
    if len(names) > 1 and names[-1] != "message" and names.count(names[-1]) == 1:
        return f"perhaps the last event, {quote(names[-1], 40)}; if so, pass that to --until"
    return "none before the server closed; if closing is how it ends, use --until eof"
