"""Turns a call of `download` or `open_url` into a transfer."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from resumable._core.call import Call
from resumable._core.feed import Until
from resumable._core.options import DownloadOptions, FileOptions, Progress, check
from resumable._files.byte_range import ByteRange, RangeState
from resumable._files.coding import name_in
from resumable._files.digest import parse_digest
from resumable._files.download import Download
from resumable._files.partial import Partial
from resumable._files.remote import FsspecFile, RemoteFile
from resumable.errors import UsageError
from resumable.strategies._auto import Auto
from resumable.wire.messages import public_url

READ_TIMEOUT = 60.0

_Url = str | Callable[[], str]

_HEADERS = {"Accept": "*/*", "Accept-Encoding": "identity"}


def download(
    url: _Url, path: str | os.PathLike[str], given: Mapping[str, Any], shared: Mapping[str, Any]
) -> Path:
    """What a call of `download` does. `shared` are a client's options."""
    check("download", given, DownloadOptions)
    call = _file_call(url, given, shared)
    digest = parse_digest(given.get("sha256"), given.get("checksum"))
    partial = Partial(path, call.request, digest)
    state = _state(call, partial.path.name, has_digest=bool(digest))
    with _reporter(given.get("progress"), partial.path.name) as report:
        Download(state, partial, call, report).run()
    return partial.path


def open_url(
    url: _Url, given: Mapping[str, Any], shared: Mapping[str, Any], *, frugal: bool = False
) -> RemoteFile:
    """What a call of `open_url` does. `frugal` is for callers that may read only a few bytes."""
    check("open_url", given, FileOptions)
    call = _file_call(url, given, shared)
    kind = FsspecFile if frugal else RemoteFile
    return kind(_state(call), call.settings(), public_url(call.request.url))


def _file_call(url: _Url, given: Mapping[str, Any], shared: Mapping[str, Any]) -> Call:
    call = Call(
        url, given, shared, headers=_HEADERS, read_timeout=READ_TIMEOUT, url_may_change=True
    )
    if not isinstance(call.options.get("strategy"), ByteRange | Auto | None):
        raise UsageError("For a file, strategy= takes only ByteRange().")
    if call.options.get("until") not in (None, Until.EOF):
        raise UsageError("For a file, until= takes only Until.EOF.")
    if call.request.method == "HEAD":
        raise UsageError("The answer to a HEAD has no file in it. Use a GET.")
    if "Range" in call.request.headers:
        raise UsageError("Leave Range out of headers=. For part of a file, seek in open_url().")
    return call


def _state(call: Call, *names: str, has_digest: bool = False) -> RangeState:
    request = call.request
    repeatable = request.method == "GET" or isinstance(call.options.get("strategy"), ByteRange)
    ends_at_close = call.options.get("until") is Until.EOF
    return RangeState(
        request, repeatable, (*names, name_in(request.url)), has_digest, ends_at_close
    )


@contextmanager
def _reporter(progress: bool | Progress | None, name: str) -> Iterator[Progress]:
    """The function to call with the counts: the caller's, or one that draws a bar."""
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
