"""The entry points: four functions, and a `Client` that has the same four as methods.

Each kind of stream is imported at its first use, since most programs read only one kind.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resumable._core.call import default_transport, snapshot
from resumable._core.options import (
    DownloadOptions,
    EventOptions,
    FileOptions,
    ReplyOptions,
    SharedOptions,
    check,
    lists_options,
)
from resumable._files.byte_range import ByteRange

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from resumable._events.stream import EventStream
    from resumable._files.remote import RemoteFile
    from resumable._replies.reply import Reply

Url = str | Callable[[], str]


@lists_options(SharedOptions)
class Client:
    """Shares options and connections between calls. One serves many threads, and survives a fork.

    A call's own option wins over the client's, and their `headers` are merged.

    Args:
        **options: Any of `SharedOptions`, as defaults for each call.

    Raises:
        UsageError: If an option is unknown, or its value cannot work.

    Example:
        with resumable.Client(headers={"Authorization": f"Bearer {key}"}) as client:
            for event in client.events(url):
                print(event.data)
    """

    _shared: Mapping[str, Any] = {}
    _for_files: Mapping[str, Any] = {}

    def __init__(self, **options: Unpack[SharedOptions]) -> None:
        check("Client", options, SharedOptions)
        self._own_transport = None if options.get("transport") else default_transport()
        shared = snapshot(options)
        shared["transport"] = options.get("transport") or self._own_transport
        shared["own_transport"] = self._own_transport
        # ByteRange applies only to files, and any other strategy only to events and replies.
        others = {name: value for name, value in shared.items() if name != "strategy"}
        for_files = isinstance(options.get("strategy"), ByteRange)
        self._shared, self._for_files = (others, shared) if for_files else (shared, others)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @lists_options(EventOptions)
    def events(self, url: Url, **options: Unpack[EventOptions]) -> EventStream:
        """Read an SSE or NDJSON endpoint, as `resumable.events` does."""
        from resumable._events.start import event_stream

        check("events", options, EventOptions)
        return event_stream(url, options, self._shared)

    @lists_options(ReplyOptions)
    def generate(self, url: str, **options: Unpack[ReplyOptions]) -> Reply:
        """Read a model's reply, as `resumable.generate` does."""
        from resumable._replies.start import start_reply

        return start_reply(url, options, self._shared)

    @lists_options(DownloadOptions)
    def download(
        self, url: Url, path: str | os.PathLike[str], **options: Unpack[DownloadOptions]
    ) -> Path:
        """Save a file and return its path, as `resumable.download` does."""
        from resumable._files import start

        return start.download(url, path, options, self._for_files)

    @lists_options(FileOptions)
    def open_url(self, url: Url, **options: Unpack[FileOptions]) -> RemoteFile:
        """Open a file for reading and seeking, as `resumable.open_url` does."""
        from resumable._files import start

        return start.open_url(url, options, self._for_files)

    def close(self) -> None:
        """Close idle connections, unless the transport is the caller's."""
        if self._own_transport:
            self._own_transport.close()


_NO_CLIENT = Client.__new__(Client)
"""With no options and no transport, its calls use the process's."""


@lists_options(EventOptions)
def events(url: Url, **options: Unpack[EventOptions]) -> EventStream:
    """Read an SSE or NDJSON endpoint to its end, and reconnect whenever it is cut.

    Args:
        url: The endpoint, or a function that gives it for each connection, if it expires.
        **options: Any of `EventOptions`.

    Returns:
        An `EventStream`, which connects at its first read and yields each `Event` once.

    Raises:
        UsageError: If the URL or an option is wrong.
        CheckpointError: If a checkpoint is damaged, too old, or for another request.
        StreamError: While reading, if the stream cannot be completed. The usual kinds are
            `HTTPStatusError`, `NotResumableError` and `RetriesExhaustedError`.

    Example:
        with resumable.events(url) as stream:
            for event in stream:
                print(event.id, event.data)
    """
    return _NO_CLIENT.events(url, **options)


@lists_options(ReplyOptions)
def generate(url: str, **options: Unpack[ReplyOptions]) -> Reply:
    """Read a model's reply to its end, and resume or continue it whenever it is cut.

    Args:
        url: The provider's endpoint. Its path tells which format the provider speaks.
        **options: Any of `ReplyOptions`. `json` is required, and is the provider's own body.

    Returns:
        A `Reply`, which connects at its first read and yields the pieces of the answer.

    Raises:
        UsageError: If the URL, the body or an option is wrong.
        CheckpointError: If a checkpoint is damaged, too old, or for another request.
        StreamError: While reading, if the reply cannot be completed. Its `partial` is the text so
            far. The usual kinds are `HTTPStatusError`, `ProviderError` and `NotResumableError`.

    Example:
        body = {"model": "llama3.2", "messages": [{"role": "user", "content": "Hello"}]}
        for piece in resumable.generate(f"{base}/v1/chat/completions", json=body):
            print(piece, end="")
    """
    return _NO_CLIENT.generate(url, **options)


@lists_options(DownloadOptions)
def download(url: Url, path: str | os.PathLike[str], **options: Unpack[DownloadOptions]) -> Path:
    """Save a file, and go on from the last byte after a cut or in a later run.

    Args:
        url: The file's URL, or a function that gives one for each connection, if it expires.
        path: Where to save it. The file appears there only once it is whole.
        **options: Any of `DownloadOptions`.

    Returns:
        The path of the saved file.

    Raises:
        UsageError: If the URL or an option is wrong.
        DownloadError: If the file has the wrong digest, or cannot be written.
        StreamError: If the file cannot be completed. The usual kinds are `HTTPStatusError` and
            `RetriesExhaustedError`.

    Example:
        path = resumable.download(file_url, "cities.csv", progress=True)
    """
    return _NO_CLIENT.download(url, path, **options)


@lists_options(FileOptions)
def open_url(url: Url, **options: Unpack[FileOptions]) -> RemoteFile:
    """Open a remote file for reading and seeking, and go on from the last byte after a cut.

    Args:
        url: The file's URL, or a function that gives one for each connection, if it expires.
        **options: Any of `FileOptions`.

    Returns:
        A `RemoteFile`, which is a binary file object. It is already connected.

    Raises:
        UsageError: If the URL or an option is wrong.
        HTTPStatusError: If the server refuses the request.
        StreamError: While reading, if the rest cannot be had. For example, `DivergedError` says
            that the file has changed.

    Example:
        with resumable.open_url(file_url) as file:
            header = file.readline()
    """
    return _NO_CLIENT.open_url(url, **options)


def open_in_ranges(client: Client, url: str) -> RemoteFile:
    """Open a file for fsspec, whose callers open one often and may read only a few bytes."""
    from resumable._files import start

    return start.open_url(url, {}, client._for_files, frugal=True)
