"""The check of a known feed: read a few changes, and ask again for those after the first."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tenacity

import resumable
from resumable.cli._check.feed import FEW
from resumable.cli._check.report import Report, Verdict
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


def check_watch(feed: str, url: str, options: dict[str, Any], wait: float, report: Report) -> None:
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
    report.findings["kind"] = f"the {feed} feed"
    position = first[0][0] if first else ""
    delivered = {change for at, change in first if at == position}
    if not (missing := {change for _, change in first} - delivered):
        reason = f"It takes two changes, and {len(first)} came. {_LONGER}"
        report.conclude(Verdict.UNKNOWN, reason)
        return
    sent, came = f"sent {quote(position[:40])}", set()
    try:
        for changes in read(position):
            came |= {change for _, change in changes}
            if came & delivered or came >= missing:
                break
    except DivergedError:
        came = delivered
    if came & delivered:
        report.findings |= {"position": f"ignored ({sent})", "replay": "earlier changes"}
        report.conclude(Verdict.DOES_NOT, "It sends changes from before the position.")
    elif came >= missing:
        report.findings |= {"position": f"honoured ({sent})", "replay": "none", "gap": "none"}
        report.conclude(Verdict.RESUMES, "", f"feed={feed!r} (--feed {feed})")
    elif came and feed != "couchdb":  # CouchDB leaves out a change that a later one has replaced.
        report.findings["gap"] = f"yes: changes that followed the position were skipped ({sent})"
        report.conclude(Verdict.DOES_NOT, "Changes made during a cut are lost.")
    else:
        report.conclude(Verdict.UNKNOWN, "The reconnect brought too little. Try a longer --wait.")


def _changes(event: Event) -> list[tuple[str, str]]:
    """The position and the content of each change in a line."""
    line = event.json()
    if "result" in line:  # etcd groups changes into lines anew for each watch.
        return [(str(c["kv"]["mod_revision"]), json.dumps(c)) for c in line["result"]["events"]]
    return [(event.id or "", json.dumps(line | {"seq": None}))]  # CouchDB numbers them anew.
