"""What a check found."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

Findings = dict[str, str]
"""What was observed, by label."""


class Verdict(NamedTuple):
    """The exit status, the report's last line, and the strategy that follows from it."""

    status: int
    sentence: str
    strategy: str = ""

    def lines(self, findings: Findings) -> Iterator[str]:
        """The findings as a table, and the verdict."""
        rows = {**findings, "strategy": self.strategy}
        yield from (f"  {label:15}{text}" for label, text in rows.items() if text)
        yield self.sentence.rstrip()


def resumes(strategy: str) -> Verdict:
    return Verdict(0, "It resumes.", strategy)


def does_not(reason: str, strategy: str = "") -> Verdict:
    return Verdict(1, f"It does not resume. {reason}", strategy)


def unknown(reason: str) -> Verdict:
    return Verdict(2, f"Could not tell. {reason}")
