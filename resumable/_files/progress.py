"""`progress=`: a function that gets the counts, or a bar."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from resumable._core.options import Progress


@contextmanager
def reporter(progress: bool | Progress | None, name: str) -> Iterator[Progress]:
    """The function to call with the counts."""
    if progress is not True:
        yield progress or (lambda done, total: None)
        return
    from tqdm.auto import tqdm

    label = "".join(c if c.isprintable() else "?" for c in name)
    bar: Any = None

    def draw(done: int, total: int | None) -> None:
        nonlocal bar
        if bar is None:  # It starts late, so that an earlier run's bytes do not count as speed.
            bar = tqdm(desc=label, initial=done, total=total, unit="B", unit_scale=True)
        if done < bar.n:
            bar.initial = 0
            bar.reset(total)
        bar.total = total
        bar.update(done - bar.n)

    try:
        yield draw
    finally:
        if bar is not None:
            bar.close()
