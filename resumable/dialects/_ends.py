"""What each provider's finish reasons mean. One table serves every dialect."""

from __future__ import annotations

import enum
import re


class Outcome(enum.Enum):
    """How a generation ended."""

    FINISHED = enum.auto()
    """The model ended its turn."""
    LIMITED = enum.auto()
    """A limit or a pause ended it. The reply is final, but its last call may be unfinished."""
    FILTERED = enum.auto()
    """A filter or a refusal ended it. That is an answer, and is never asked for again."""
    UNKNOWN = enum.auto()
    """A word that is not in the table. It is final, but not trusted to have let a call finish."""
    FAILED = enum.auto()
    """The server broke down, which counts as a cut."""
    INVALID = enum.auto()
    """The request is at fault, so asking again would not help."""


_TABLE = {
    Outcome.FINISHED: """stop end_turn stop_sequence eos eos_token complete completed finish
        finished tool_calls tool_call tool_use function_call requires_action pause_turn""",
    Outcome.LIMITED: """length model_length max_tokens max_output_tokens max_messages steered
        model_context_window_exceeded reasoning_deadline_exceeded server_timeout compaction
        continuation requires_continuation budget_exceeded incomplete error_limit""",
    Outcome.FILTERED: """content_filter content_filtered sensitive refusal guardrail_intervened
        safety recitation language blocklist prohibited_content spii model_armor escalation
        pup_limited_disabled no_image other error_toxic""",
    Outcome.FAILED: """insufficient_system_resource unexpected_tool_call too_many_tool_calls""",
    Outcome.INVALID: """missing_thought_signature""",
}
_OUTCOMES = {
    word: outcome for outcome, words in _TABLE.items() for word in words.replace("_", "").split()
}
_FAILURE = re.compile(r"error|abort|fail|timed?out|cancel|malformed|interrupt|overload")
"""Is found in `network_error`, `aborted`, `MALFORMED_FUNCTION_CALL` and their many siblings."""


def outcome_of(reason: object) -> Outcome | None:
    """Sort a finish reason, however it is spelled. `None` if it stands for no reason at all."""
    word = re.sub(r"[\W_]", "", str(reason or "")[:200].lower()).removeprefix("finishreason")
    if word in ("", "null", "none") or word.endswith("unspecified"):
        return None
    return _OUTCOMES.get(word) or (Outcome.FAILED if _FAILURE.search(word) else Outcome.UNKNOWN)
