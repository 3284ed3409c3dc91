"""A reply as the content of a checkpoint. It holds no credential, and nothing of a fallback."""

from __future__ import annotations

import hashlib
import json
import re
from typing import Any

from resumable._replies.generation import Generation
from resumable._replies.generations import Generations, new_id
from resumable.dialects._json import paired
from resumable.dialects.base import CALLS, Server, ToolCall
from resumable.errors import DivergedError
from resumable.strategies._auto import Auto
from resumable.strategies.base import Tried
from resumable.wire._shape import require
from resumable.wire.messages import public_url

_SAVED = {
    **dict.fromkeys(("position", "pieces", "seed"), int),
    **dict.fromkeys(("finished", "mid_reasoning", "sent", "opened", "confirmed"), bool),
    **dict.fromkeys(("by_prompt_only", "spliced"), bool),
    **dict.fromkeys(("stream_id?", "job?", "finish_reason?"), str),
    **dict.fromkeys(("tracks", "earlier_usage?", "usage?"), dict),
    "server": (str, str, str),
    "tool_calls": [(str, str, str)],
}

Released = tuple[dict[str, int], int, bool, bool]


def released(generations: Generations) -> Released:
    """What must be noted between two reads, since its parts disagree in the middle of one."""
    holdback = generations.holdback
    return holdback.lengths(), holdback.pieces, holdback.mid_reasoning, generations.whole


def save(generations: Generations, released: Released, refused: bool) -> dict[str, Any]:
    """All but the text, which is under `tracks`, and how much of it was taken, `position`."""
    _, pieces, mid_reasoning, whole = released
    current, first = generations.current, generations.routes[0]
    subscription, at_home = current.subscription, current.route is first
    # A continuation's stream holds only the end of the text, so it cannot be replayed.
    replayable = at_home and not current.form
    calling = generations.calling or (current.parser.calling and not current.joiner)
    return {
        "finished": whole,
        "pieces": pieces,
        "mid_reasoning": mid_reasoning,
        "calling": calling and not generations.parallel,
        "sent": bool(generations.records),
        "stream_id": current.stream_id if replayable else None,
        "opened": subscription.opened,
        "confirmed": subscription.state.confirmed and replayable,
        "job": generations.job_id if at_home and generations.job() else None,
        "seed": generations.seed,
        "server": list(generations.server() if at_home else first.server),
        "by_prompt_only": any(tried.form in ("", "prefill") for tried in first.tried),
        "refused": means(generations) if refused else None,
        "spliced": generations.spliced,
        "earlier_usage": _copy(generations.past_usage),
        "usage": _copy(current.parser.usage),
        "finish_reason": generations.finish_reason,
        "tool_calls": [list(call) for call in generations.tool_calls] if whole else [],
    }


def _copy(usage: Any) -> Any:
    """Unlike `deepcopy`, this is not disturbed by another thread that adds to the counts."""
    return usage and json.loads(json.dumps(usage))


def restore(generations: Generations, saved: dict[str, Any]) -> None:
    """The inverse of `save`, up to the choice of the next request."""
    require(saved, _SAVED)
    first, holdback = generations.routes[0], generations.holdback
    stream_id = saved["stream_id"] or new_id()
    current = generations.current = Generation(generations.setup, first, first.request, stream_id)
    # Half a character at the end was never given to the caller.
    tracks = {k: paired(re.sub("[\ud800-\udbff]$", "", v)) for k, v in saved["tracks"].items()}
    # Calls were released only as events, which a later run does not give.
    holdback.restore({track: text for track, text in tracks.items() if text and track != CALLS})
    holdback.pieces, holdback.mid_reasoning = saved["pieces"], saved["mid_reasoning"]
    current.subscription.sent, current.subscription.opened = saved["sent"], saved["opened"]
    current.subscription.state.confirmed = saved["confirmed"]
    current.parser.usage, generations.earlier_usage = saved["usage"], saved["earlier_usage"]
    first.server = Server(first.server.host, *saved["server"][1:])
    # Any other strategy has one step, and would take these for the failure of its own.
    if saved["by_prompt_only"] and isinstance(generations.setup.strategy, Auto):
        failure = DivergedError("It failed in an earlier run.")
        first.tried = [Tried("Restart", "", failure), Tried("Continuation", "prefill", failure)]
    generations.earlier_job, generations.calling = saved["job"] or "", bool(saved.get("calling"))
    generations.spliced, generations.understood = saved["spliced"], bool(tracks)
    generations.whole, generations.finish_reason = saved["finished"], saved["finish_reason"]
    generations.tool_calls = [ToolCall(*call) for call in saved["tool_calls"]]


def means(generations: Generations) -> str:
    """Names what a run may try. One with the same means as a run that failed is not begun."""
    setup = generations.setup
    routes = [(public_url(route.request.url), route.model) for route in generations.routes]
    strategy = re.sub(r" at 0x\w+", "", repr(setup.strategy))
    return hashlib.sha256(repr((strategy, routes, setup.max_generations)).encode()).hexdigest()[:16]
