"""What a check found."""

from __future__ import annotations

import enum
from collections.abc import Iterator


class Verdict(enum.Enum):
    """The values are the exit statuses."""

    RESUMES = 0
    DOES_NOT = 1
    UNKNOWN = 2


_HEADLINES = {
    Verdict.RESUMES: "It resumes.",
    Verdict.DOES_NOT: "It does not resume.",
    Verdict.UNKNOWN: "Could not tell.",
}


class Report:
    """Findings, by label, and a verdict. What was not observed is left out."""

    def __init__(self) -> None:
        self.findings: dict[str, str] = {}
        self.verdict = Verdict.UNKNOWN
        self._reason = ""
        self._strategy = ""

    def conclude(self, verdict: Verdict, reason: str = "", strategy: str = "") -> None:
        """Give the verdict, and the strategy that follows from it."""
        self.verdict, self._reason, self._strategy = verdict, reason, strategy

    def lines(self) -> Iterator[str]:
        """The findings as a table, and the verdict."""
        rows = {**self.findings, "strategy": self._strategy}
        yield from (f"  {label:15}{text}" for label, text in rows.items() if text)
        yield f"{_HEADLINES[self.verdict]} {self._reason}".rstrip()
