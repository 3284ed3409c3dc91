"""A relay's streams as Django responses, under WSGI or ASGI."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor

from resumable.server._http import Incoming, StreamedBody, form_digest
from resumable.server._production import Produce
from resumable.server._records import Owner, StreamId
from resumable.server._relay import Relay
from resumable.server.use_chat import UseChat

try:
    from django.db import connections
    from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
    from django.utils import timezone, translation
except ImportError as error:
    raise ImportError("resumable.server.django needs Django: pip install django") from error


def respond(
    relay: Relay | UseChat,
    request: HttpRequest,
    produce: Produce | None,
    *,
    owner: Owner,
    stream_id: StreamId | None = None,
) -> HttpResponseBase:
    """Answer a request, with the arguments of `Relay.respond` or `UseChat.respond`.

    An async view calls it through `sync_to_async`. The producer keeps the request's language and
    time zone, and its database connections are closed when it ends.

    Example:
        def report(request):
            return respond(relay, request, lambda: ["one", "two"], owner=request.user.pk)
    """
    incoming = Incoming.from_environ(request.META, _body(request))
    answer = relay.respond(incoming, produce, owner=owner, stream_id=stream_id, wrap=_wrap)
    if isinstance(answer.body, bytes):
        return HttpResponse(answer.body, status=answer.status, headers=answer.headers)
    # Under ASGI, Django reads a plain iterator to its end before it sends any of it.
    content = _AsgiBody(answer.body) if hasattr(request, "scope") else answer.body
    # GZipMiddleware, which would hold events back, passes over a body that names its encoding.
    headers = {**answer.headers, "Content-Encoding": "identity"}
    return StreamingHttpResponse(content, status=answer.status, headers=headers)


def _body(request: HttpRequest) -> bytes:
    if request.method != "POST" or request.content_type != "multipart/form-data":
        return bytes(request.body)
    files = [(name, file) for name, uploads in request.FILES.lists() for file in uploads]
    return form_digest(request.POST.lists(), files)


def _wrap(run: Callable[[], None]) -> Callable[[], None]:
    language, zone = translation.get_language(), timezone.get_current_timezone()

    def wrapped() -> None:
        try:
            with translation.override(language), timezone.override(zone):
                run()
        finally:
            connections.close_all()

    return wrapped


class _AsgiBody:
    """A body that waits in a thread of its own, because a few readers would fill a shared pool."""

    def __init__(self, body: StreamedBody) -> None:
        self._body = body
        self._thread = ThreadPoolExecutor(1, "resumable-reader")

    async def __aiter__(self) -> AsyncIterator[bytes]:
        loop = asyncio.get_running_loop()
        try:
            while chunk := await loop.run_in_executor(self._thread, next, self._body, b""):
                yield chunk
        finally:
            self._thread.shutdown(wait=False)
            # Closing waits for a read of the store that is under way, so not on the loop.
            loop.run_in_executor(None, self._body.close)

    def close(self) -> None:
        self._thread.shutdown(wait=False)
        self._body.close()
