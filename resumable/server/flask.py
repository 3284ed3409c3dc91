"""A relay's streams as Flask responses."""

from __future__ import annotations

from resumable.server._http import Incoming, form_digest
from resumable.server._production import Produce
from resumable.server._records import Owner, StreamId
from resumable.server._relay import Relay
from resumable.server.use_chat import UseChat

try:
    from flask import Response, copy_current_request_context, request
except ImportError as error:
    raise ImportError("resumable.server.flask needs Flask: pip install flask") from error


def respond(
    relay: Relay | UseChat,
    produce: Produce | None,
    *,
    owner: Owner,
    stream_id: StreamId | None = None,
) -> Response:
    """Answer the current request, with the arguments of `Relay.respond` or `UseChat.respond`.

    The producer runs in a copy of the request's context, which is torn down when it ends.

    Example:
        @app.get("/report")
        def report():
            return respond(relay, lambda: ["one", "two"], owner=session["user"])
    """
    answer = relay.respond(
        Incoming.from_environ(request.environ, _body()),
        produce,
        owner=owner,
        stream_id=stream_id,
        wrap=copy_current_request_context,
    )
    return Response(answer.body, answer.status, answer.headers)


def _body() -> bytes:
    # Uploads are not read into memory. Any other body is, unless the view has parsed it as a form.
    raw = b"" if request.mimetype == "multipart/form-data" else request.get_data()
    files = [(name, file.stream) for name, file in request.files.items(multi=True)]
    return raw + form_digest(request.form.items(multi=True), files)
