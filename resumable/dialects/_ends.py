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
_OUTCOMES = {reason: outcome for outcome, reasons in _TABLE.items() for reason in reasons.split()}
_FAILURE = re.compile(r"\w*(error|abort|fail|timed?_?out|cancel|malformed|interrupt|overload)\w*")
"""Matches `network_error`, `aborted`, `MALFORMED_FUNCTION_CALL` and their many siblings."""
_NO_REASON = ("", "null", "none", "unspecified", "finish_reason_unspecified")


def outcome_of(reason: object) -> Outcome | None:
    """Sort a finish reason, in any case. `None` if the value stands for no reason at all."""
    word = re.sub(r"[-\s]", "_", str(reason or "").lower())
    if word in _NO_REASON:
        return None
    return _OUTCOMES.get(word) or (
        Outcome.FAILED if _FAILURE.fullmatch(word[:64]) else Outcome.UNKNOWN
    )
