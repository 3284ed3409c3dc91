"""The requests of `useChat`, as requests to a relay.

An owner's chat has one stream in the store, which holds its latest reply. So any worker finds the
reply from the chat's id, and a new message replaces the stream.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from resumable.errors import UsageError
from resumable.server._body import HEARTBEAT
from resumable.server._ending import DONE
from resumable.server._http import Incoming, Refusal, Response, StreamedBody, stream_response
from resumable.server._leases import stored_outcome
from resumable.server._production import Source, as_source
from resumable.server._records import Meta, Owner, StreamId, stream_key, stream_name
from resumable.server._relay import Relay
from resumable.server._worker import Wrap
from resumable.server.stores import StoreError
from resumable.server.use_chat._chunks import ABORT, EARLIER, ENDING, Chunks
from resumable.server.use_chat._messages import BadMessageError, as_chunks, malformed_reported

_PROTOCOL = {"x-vercel-ai-ui-message-stream": "v1"}
_EARLIER_EVENT = re.compile(rb"^id: .*\nevent: %b\ndata: .*\n\n" % EARLIER.encode(), re.MULTILINE)
_ABORT = b"data: %b\n\n" % ABORT.data.encode()
_EMPTY_STEP = (
    b'data: {"type": "start-step"}\n\n'
    b'data: {"type": "text-start", "id": "stopped"}\n\n'
    b'data: {"type": "text-end", "id": "stopped"}\n\n'
)


class UseChat:
    """A relay that speaks the protocol of `useChat`. Pass it to `respond` in place of the relay.

    The relay may serve other streams too.

    Example:
        chats = UseChat(Relay("sqlite:///streams.db"))

        @app.post("/api/chat")
        def send():
            return respond(chats, lambda: ["Hello", " there"], owner=session["user"])

        @app.get("/api/chat/<chat_id>/stream")
        def resume(chat_id):
            return respond(chats, None, owner=session["user"], stream_id=chat_id)
    """

    def __init__(self, relay: Relay) -> None:
        self._relay = relay

    def respond(
        self,
        request: Incoming,
        produce: Callable[[], Iterable[Any] | Source] | None,
        *,
        owner: Owner,
        stream_id: StreamId | None = None,
        wrap: Wrap | None = None,
    ) -> Response:
        """Answer a POST with a new reply, and any other request with the chat's latest reply.

        Args:
            produce: Returns a `Reply`, or an iterable of strings, replies and the protocol's own
                chunks as dicts. It is called once for a message. `None` only reads.
            owner: Whose chat it is.
            stream_id: The chat's id. By default, it is the `id` in the body of the POST.
            wrap: Decorates the function that the producer's thread runs.

        Returns:
            The reply from its start, a 204 if the chat has none, or a refusal.

        Raises:
            UsageError: If `produce` is not a function, `owner` is `None`, or a request that only
                reads has no `stream_id`.

        Example:
            chats.respond(request, lambda: resumable.generate(url, json=body), owner=user_id)
        """
        if produce is not None and not callable(produce):
            raise UsageError("Pass a function that makes the producer: `lambda: generate(...)`.")
        # The hook sends no position, and needs each reply from its start.
        request = replace(request, headers={})
        try:
            if produce and request.method == "POST":
                response = self._send(request, produce, owner, stream_id, wrap)
            else:
                response = self._resume(request, owner, stream_id)
        except BadMessageError as error:
            return Refusal(400, "bad_message", str(error)).response
        except StoreError as error:
            return Refusal.response_for(error)
        return replace(response, headers={**response.headers, **_PROTOCOL})

    def cancel(self, chat_id: StreamId, *, owner: Owner) -> bool:
        """Stop a chat's reply, whichever process produces it. Return whether one was running.

        Raises:
            UsageError: If `owner` is `None`.
            StoreError: If the store cannot be reached.

        Example:
            chats.cancel(chat_id, owner=user_id)
        """
        return self._relay.cancel(_stream_of(chat_id, owner), owner=owner)

    def _send(
        self,
        request: Incoming,
        produce: Callable[[], Iterable[Any] | Source],
        owner: Owner,
        chat_id: StreamId | None,
        wrap: Wrap | None,
    ) -> Response:
        with malformed_reported():
            # A framework's adapter may have added a digest of the form after the JSON.
            body = json.JSONDecoder().raw_decode(request.body.decode().lstrip())[0]
            chat_id = body["id"] if chat_id is None else chat_id
            if not isinstance(chat_id, StreamId):
                raise TypeError("the chat's id is not a string")
            message_id, earlier = _continued(body)
        name = _stream_of(chat_id, owner)

        def source() -> Source:
            return Chunks(as_source(produce()), message_id, earlier).source()

        # With no trigger, a message that is sent twice looks like a call of `regenerate()`.
        submits = body.get("trigger") == "submit-message"
        self._make_way(name, owner, request.fingerprint(), keep_whole=submits)
        response = self._relay.respond(
            request, source, owner=owner, stream_id=name, ending=ENDING, wrap=wrap
        )
        return _for_page(response, has_earlier=bool(earlier))

    def _make_way(self, name: str, owner: Owner, fingerprint: str, *, keep_whole: bool) -> None:
        """Remove the chat's reply, unless it answers this very request, and is running or kept."""
        store, key = self._relay._store, stream_key(owner, name)
        state = store.lookup([key]).get(key)
        if not state:
            return
        is_good = not state.ended or (keep_whole and stored_outcome(store, state) == DONE)
        if not is_good or Meta.load(state.meta).fingerprint != fingerprint:
            # Its producer stops when the store refuses its next write. A cancel goes by name, and
            # so could hit the reply that a racing request has just begun.
            store.delete(state.ref)

    def _resume(self, request: Incoming, owner: Owner, chat_id: StreamId | None) -> Response:
        if chat_id is None:
            raise UsageError("To read a chat's reply, pass the chat's id as `stream_id`.")
        name = _stream_of(chat_id, owner)
        # A reply that has ended is sent too. After a 204, a page that was cut off would take its
        # half of the text for the whole.
        if not self._relay._store.lookup([stream_key(owner, name)]):
            return stream_response(None, {})
        response = self._relay.respond(request, None, owner=owner, stream_id=name, ending=ENDING)
        return _for_page(response, has_earlier=False)


def _stream_of(chat_id: StreamId, owner: Owner) -> str:
    """The name of a chat's stream. A chat's id may be any text, which a stream's may not."""
    if owner is None:
        raise UsageError(
            "A chat needs an owner, because the browser chooses its id. For a visitor who has "
            "not signed in, keep a random id in the session."
        )
    return "chat:" + hashlib.sha256(json.dumps(stream_name(chat_id)).encode()).hexdigest()


def _continued(body: dict[str, Any]) -> tuple[str | None, list[dict[str, Any]]]:
    """The id and the chunks of the message that a request goes on with, after a tool's result."""
    last = (body.get("messages") or [body.get("message")])[-1]
    regenerates = body.get("trigger") == "regenerate-message"
    if isinstance(last, dict) and last.get("role") == "assistant" and not regenerates:
        return last["id"], list(as_chunks(last))
    return None, []


def _for_page(response: Response, *, has_earlier: bool) -> Response:
    if isinstance(response.body, bytes):
        return response
    chunks = _as_the_page_needs(response.body, has_earlier)
    return replace(response, body=StreamedBody(chunks, response.body.close))


def _as_the_page_needs(body: StreamedBody, has_earlier: bool) -> Iterator[bytes]:
    """The page that sent a message's earlier parts has them."""
    has_tools = False
    for chunk in body:
        if has_tools := has_tools or b'"type": "tool-' in chunk:
            # The hook would undo a stop, by sending again a message that ends in tools' results.
            chunk = chunk.replace(_ABORT, _EMPTY_STEP + _ABORT)
        yield (_EARLIER_EVENT.sub(b"", chunk) or HEARTBEAT) if has_earlier else chunk
