"""What a reply's final error says beyond the last failure."""

from __future__ import annotations

from resumable._replies import decide
from resumable._replies.state import ReplyState
from resumable.errors import StreamError
from resumable.wire.messages import public_url


def complete(error: StreamError, state: ReplyState) -> None:
    """Add the text so far, what came of each endpoint, and the failure that it all began with."""
    error.partial = state.holdback.fullest()
    if notes := [note for note in _on_endpoints(error, state) if note not in error.problem]:
        error.restate(" ".join([error.problem, *notes]))
    _add_cause(error, state.first_failure)


def _on_endpoints(error: StreamError, state: ReplyState) -> list[str]:
    notes, left_out = [], decide.left_out(state.situation(0))
    for at, endpoint in enumerate(state.endpoints if len(state.endpoints) > 1 else ()):
        url, failure = public_url(endpoint.route.request.url), endpoint.last_failure
        if failure and not (at == state.at and failure.problem in error.problem):
            notes.append(f"At {url} with {endpoint.route.model!r}: {failure.problem}")
        elif not failure and at in left_out:
            notes.append(f"{url} was left out, since {left_out[at]}.")
    return [*notes, *state.spares.left_out]


def _add_cause(error: BaseException, first: BaseException | None) -> None:
    """Put the failure that a recovery began with at the end of the chain of causes."""
    chains: list[list[BaseException]] = [[error], [first] if first else []]
    for chain in chains:
        while chain and chain[-1].__cause__ and chain[-1].__cause__ not in chain:
            chain.append(chain[-1].__cause__)
    if first and not any(cause in chains[0] for cause in chains[1]):
        chains[0][-1].__cause__ = first
