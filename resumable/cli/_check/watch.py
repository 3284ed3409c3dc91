"""The check of a known feed: read a few changes, and ask again for those after the first."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tenacity

import resumable
from resumable.cli._check.feed import FEW
from resumable.cli._check.report import Findings, Verdict, does_not, resumes, unknown
from resumable.errors import DivergedError, TotalTimeoutError
from resumable.wire._status import quote
from resumable.wire.event import Event

_TWO_TRIES = tenacity.Retrying(stop=tenacity.stop_after_attempt(2))
_LONGER = "Make some changes meanwhile, start from an earlier position, or try a longer --wait."


def greets_as_ntfy(event: Event) -> bool:
    """Whether this is ntfy's greeting. Its URLs do not show what it is."""
    with suppress(ValueError, LookupError, TypeError):
        greeting = event.json()
        return bool(greeting["event"] == "open" and greeting["topic"] and greeting["time"])
    return False


def check_watch(
    url: str, options: dict[str, Any], wait: float, findings: Findings, feed: str
) -> Verdict:
    """`options` are those of the request."""

    def read(after: str | None = None) -> Iterator[list[tuple[str, str]]]:
        stream = resumable.events(
            url, feed=feed, resume_from=after, total_timeout=wait, retry=_TWO_TRIES, **options
        )
        with stream, suppress(TotalTimeoutError):
            yield from map(_changes, stream)

    first: list[tuple[str, str]] = []
    for changes in read():
        first += changes
        if len(first) >= FEW:
            break
    findings["kind"] = f"the {feed} feed"
    position = first[0][0] if first else ""
    delivered = {change for at, change in first if at == position}
    if not (missing := {change for _, change in first} - delivered):
        return unknown(f"It takes two changes, and {len(first)} came. {_LONGER}")
    sent, came = f"sent {quote(position[:40])}", set()
    try:
        for changes in read(position):
            came |= {change for _, change in changes}
            if came & delivered or came >= missing:
                break
    except DivergedError:
        came = delivered
    if came & delivered:
        findings |= {"position": f"ignored ({sent})", "replay": "earlier changes"}
        return does_not("It sends changes from before the position.")
    if came >= missing:
        findings |= {"position": f"honoured ({sent})", "replay": "none", "gap": "none"}
        return resumes(f"feed={feed!r} (--feed {feed})")
    if came and feed != "couchdb":  # CouchDB leaves out a change that a later one has replaced.
        findings["gap"] = f"yes: changes that followed the position were skipped ({sent})"
        return does_not("Changes made during a cut are lost.")
    return unknown("The reconnect brought too little. Try a longer --wait.")


def _changes(event: Event) -> list[tuple[str, str]]:
    """The position and the content of each change in a line."""
    line = event.json()
    if "result" in line:  # etcd groups changes into lines anew for each watch.
        return [(str(c["kv"]["mod_revision"]), json.dumps(c)) for c in line["result"]["events"]]
    return [(event.id or "", json.dumps(line | {"seq": None}))]  # CouchDB numbers them anew.
