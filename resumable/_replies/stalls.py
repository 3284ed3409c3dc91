"""How long a reply waits for output. Pings and events without content are not output."""

from __future__ import annotations

import math
from typing import NamedTuple

from resumable._core.reader import NO_LIMIT, StallLimit
from resumable._replies.decide import has_ready_fallback, has_way_on
from resumable._replies.steps import Situation
from resumable.dialects._bodies import offers_tools

# Each pair is the limit with no fallback ready, and then with one.
IN_TEXT = StallLimit(120, 120, stretch=300), StallLimit(30, 30, stretch=300)
ELSEWHERE = StallLimit(600, 1800), StallLimit(300, 600)


class StallLimits(NamedTuple):
    """The limits for the parts of one generation."""

    at_first: StallLimit
    in_text: StallLimit
    elsewhere: StallLimit


def limits(reply: Situation, *, may_cut: bool = True) -> StallLimits:
    """The limits for the current generation. Our own never cut what could not be recovered."""
    setup, route, ready = reply.setup, reply.here.route, has_ready_fallback(reply)
    if route.plain:  # Its answer comes all at once.
        return StallLimits(NO_LIMIT, NO_LIMIT, NO_LIMIT)
    rigid = route.traits.choices > 1 or not route.traits.promptable

    def unless_final(limit: StallLimit, only_exactly: bool) -> StallLimit:
        return limit if may_cut and has_way_on(reply, only_exactly=only_exactly) else NO_LIMIT

    if seconds := setup.progress_timeout:
        at_first = in_text = elsewhere = StallLimit(seconds, seconds)
    else:
        at_first = unless_final(ELSEWHERE[ready], rigid and bool(reply.delivery.released))
        # A model that has tools may fall silent in its text, while it writes a call.
        in_text = unless_final((ELSEWHERE if offers_tools(route.body) else IN_TEXT)[ready], rigid)
        elsewhere = unless_final(
            ELSEWHERE[ready], rigid or setup.live_reasoning or setup.live_tools
        )
    if ready and (seconds := setup.first_token_timeout):
        at_first = StallLimit(seconds, seconds, option="first_token_timeout")
    factor = 2 ** min(reply.here.stalls, 20)  # So that a slow model still finishes.
    parts = [_times(limit, factor) for limit in (at_first, in_text, elsewhere)]
    if ready and not setup.progress_timeout and setup.longest_silence < math.inf:
        parts = [_within(limit, setup.longest_silence) for limit in parts]
    return StallLimits(*parts)


def _within(limit: StallLimit, seconds: float) -> StallLimit:
    if limit is NO_LIMIT or limit.option == "first_token_timeout":
        return limit
    return limit._replace(silent=min(limit.silent, seconds), stretch=min(limit.stretch, seconds))


def _times(limit: StallLimit, factor: int) -> StallLimit:
    silent, pinged, stretch, option = limit
    if factor == 1 or silent == math.inf:
        return limit
    return StallLimit(silent * factor, pinged * factor, stretch * factor, option)
