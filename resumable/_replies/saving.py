"""Writes a reply's checkpoint. Any thread may ask for one, but only the reader stores it."""

from __future__ import annotations

import msgspec

from resumable._core.checkpoint import Checkpoint
from resumable._core.checkpoint_file import CheckpointFile
from resumable._replies.saved import Saved
from resumable._replies.state import ReplyState

Noted = tuple[dict[str, int], int, bool, bool]
"""The length of each track, the pieces, `mid_reasoning` and `whole`, as they were between two
reads. In the middle of one they disagree."""


def checkpoint(state: ReplyState, noted: Noted, position: int) -> Checkpoint:
    """The whole checkpoint. `position` counts the characters that the caller has taken."""
    tracks = {track: state.holdback.text(track)[:size] for track, size in noted[0].items()}
    return {**_fields(state, noted, position), "tracks": tracks}


def store(file: CheckpointFile, state: ReplyState, noted: Noted, position: int) -> None:
    """Add to the file what is new, unless some of its text is no longer the reply's."""
    lengths, stored = noted[0], file.lengths
    if stored is None or any(lengths.get(track, 0) < stored[track] for track in stored):
        file.store(checkpoint(state, noted, position))
        return
    new = {track: size - stored.get(track, 0) for track, size in lengths.items()}
    texts = {k: state.holdback.since(k, stored.get(k, 0))[:n] for k, n in new.items() if n}
    file.extend(_fields(state, noted, position), texts)


def _fields(state: ReplyState, noted: Noted, position: int) -> Checkpoint:
    _, pieces, mid_reasoning, whole = noted
    current, first = state.current, state.endpoints[0]
    at_home = current.route is first.route
    # A continuation's stream holds only the end of the text, so it cannot be replayed.
    replayable = at_home and not (current.step and current.step.changes_request)
    calling = state.calling or (current.parser.calling and not current.joiner)
    failed = {*first.failed_before, *(tried.form for tried in first.tried)}
    saved = Saved(
        position=position,
        finished=whole,
        tracks={},
        pieces=pieces,
        mid_reasoning=mid_reasoning,
        calling=calling and not state.parallel,
        sent=bool(state.records),
        stream_id=current.stream_id if replayable else None,
        opened=current.feed.opened,
        confirmed=current.feed.state.confirmed and replayable,
        job=state.job_id() if at_home and state.job() else None,
        seed=state.seed,
        server=list(state.server() if at_home else first.server),
        by_prompt_only=not failed.isdisjoint(("", "prefill")),
        refused=state.means() if state.refused else None,
        spliced=state.spliced,
        earlier_usage=state.past_usage(),
        usage=current.usage,
        finish_reason=state.finish_reason,
        tool_calls=[list(call) for call in state.tool_calls] if whole else [],
    )
    fields: Checkpoint = msgspec.to_builtins(saved)
    del fields["tracks"]
    return fields
