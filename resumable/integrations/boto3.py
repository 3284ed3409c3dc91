"""Makes the streams of a boto3 client for Bedrock survive cuts: `protect(client)`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps
from itertools import chain
from typing import Any, Literal, TypeVar

import msgspec

from resumable._core.call import shared_transport
from resumable._replies.forwarding import with_providers_error
from resumable._replies.handover import Handover, dialect_of
from resumable._replies.reply import Reply
from resumable.errors import StreamError, TransportError, UsageError
from resumable.integrations import _forwarding as forwarding
from resumable.transports._sockets import open_unless_aborted
from resumable.transports.base import Abort, Response, Transport
from resumable.wire import eventstream
from resumable.wire.messages import STREAM_ID, Headers, Request

eventstream.frame_parser()  # Without botocore, this names the extra.

from botocore import exceptions, xform_name  # noqa: E402
from botocore.eventstream import EventStream  # noqa: E402
from botocore.parsers import EventStreamJSONParser  # noqa: E402

__all__ = ["protect"]

_Client = TypeVar("_Client")

_OPERATIONS = ("ConverseStream", "InvokeModelWithResponseStream")
_UNSENT = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError)
_TIMEOUTS = (exceptions.ConnectTimeoutError, exceptions.ReadTimeoutError)
_KEY = "resumable"
"""Our entry in the context that botocore keeps for a call."""


def protect(client: _Client, **options: Any) -> _Client:
    """Make `converse_stream` and `invoke_model_with_response_stream` survive cuts.

    Each further request is a call of the client's own, so it is signed afresh.

    Args:
        client: A `bedrock-runtime` client. It is changed in place, and returned.
        options: Those of `generate` that `http_client` takes.

    Raises:
        UsageError: If it is another kind of client, or an option is wrong.

    Example:
        bedrock = protect(boto3.client("bedrock-runtime"))
        for event in bedrock.converse_stream(modelId=model, messages=messages)["stream"]:
            print(event)
    """
    ours = forwarding.take_options("protect", options, (), plain_calls=False)
    meta = getattr(client, "meta", None)
    service = getattr(getattr(meta, "service_model", None), "service_name", None)
    if meta is None or service != "bedrock-runtime" or hasattr(client, "__aenter__"):
        raise UsageError('protect() takes what boto3.client("bedrock-runtime") returns.')
    hooks = _Hooks(client, ours)
    for operation in _OPERATIONS:
        setattr(client, name := xform_name(operation), _with_fallbacks(client, name))
        for moment, hook in (
            ("before-parameter-build", hooks.note_parameters),
            ("before-call", hooks.before_call),
            ("needs-retry", hooks.needs_retry),
            ("after-call", hooks.after_call),
        ):
            event = f"{moment}.bedrock-runtime.{operation}"
            meta.events.unregister(event, unique_id=f"{_KEY}.{event}")
            meta.events.register(event, hook, unique_id=f"{_KEY}.{event}")
    return client


@dataclass
class _Reconnect:
    """A call that we make ourselves."""

    request: Request
    answer: Any = None

    def close(self) -> None:
        """For an answer that came after the stream was closed."""
        self.answer.raw.close()


class _RefusedError(Exception):
    """The answer to our own call is no success, and it is for the engine to judge."""


_reconnect: ContextVar[_Reconnect | None] = ContextVar("reconnect", default=None)


@dataclass(eq=False)
class _Hooks:
    """Until a stream opens, botocore decides on retries. After that, we do."""

    _client: Any
    _options: dict[str, Any]

    def note_parameters(self, params: Any, model: Any, context: Any, **_: Any) -> None:
        """Keep those that go into the URL and the headers. The body will be our own."""
        members = model.input_shape.members
        placed = {name for name, shape in members.items() if "location" in shape.serialization}
        kept = {name: params[name] for name in placed & params.keys()}
        required: dict[str, Any] = {"body": b"{}"} if "body" in members else {"messages": []}
        method = getattr(self._client, xform_name(model.name))
        context[_KEY] = _ClientTransport(method, kept | required)

    def before_call(self, params: Any, model: Any, context: Any, **_: Any) -> None:
        """botocore signs the request after this."""
        transport, body = context.pop(_KEY), params["body"]
        if reconnect := _reconnect.get():
            params["body"] = reconnect.request.body
            ours = reconnect.request.headers.items()
            params["headers"].update((k, v) for k, v in ours if k not in Headers(params["headers"]))
            return
        if hasattr(body, "read"):
            body = params["body"] = body.read()
        body = body.encode() if isinstance(body, str) else bytes(body)
        request = Request("POST", params["url"], body=body, timeout=(10.0, 600.0))
        options = self._options | {"transport": transport}
        dialect = dialect_of(request, options)
        start = partial(Handover.of, options=options, signers=(self._client,))
        if dialect and (handover := start(request, dialect)):
            try:
                if answer := handover.detour():
                    raise _AnsweredElsewhereError(answer, model)
            except StreamError as error:
                raise exceptions.ResponseStreamingError(error=error) from error
            if handover.patience < (self._client.meta.config.read_timeout or math.inf):
                context["read_timeout"] = handover.patience
            header, first = options.get("stream_id_header", STREAM_ID), handover.request
            params["body"], params["headers"][header] = first.body, first.headers[header]
            context[_KEY] = handover, partial(start, first, dialect, retried=True, sent_ago=0)

    def needs_retry(
        self, response: Any, caught_exception: Any, operation: Any, request_dict: Any, **_: Any
    ) -> None:
        """botocore calls this after each of its tries, before it waits for the next."""
        answer = response[0] if response else None
        if reconnect := _reconnect.get():
            # botocore must not retry our own call, and run generations that nobody counts.
            if caught_exception:
                raise caught_exception
            reconnect.answer = answer
            if reconnect.answer.status_code >= 300:
                raise _RefusedError
            return
        context = request_dict["context"]
        if _KEY not in context or (answer and answer.status_code < 400):
            return
        handover, anew = context[_KEY]
        if handover and handover.minds_failure:
            failure = _opened(answer, handover.abort) if answer else _failure(caught_exception)
            if (other := handover.receive(failure)) and not other.from_first:
                raise _AnsweredElsewhereError(other, operation)
            context[_KEY] = anew(), anew

    def after_call(
        self, http_response: Any, parsed: Any, model: Any, context: Any, **_: Any
    ) -> None:
        key = model.output_shape.serialization["payload"]
        # A stub answers with no HTTP response behind it.
        if _KEY in context and http_response.raw and isinstance(parsed.get(key), EventStream):
            handover = context[_KEY][0]
            forwarding.set_read_timeout(http_response.raw, self._client.meta.config.read_timeout)
            try:
                handover.receive(_opened(http_response, handover.abort), reads_only_streams=True)
            except StreamError as error:
                raise exceptions.ResponseStreamingError(error=error) from error
            parsed[key] = _HealedStream(handover.reply, model)


class _AnsweredElsewhereError(Exception):
    """Carries a fallback's answer out through botocore, which has no hook that could return it."""

    def result(self) -> dict[str, Any]:
        """What the client's method would have returned, or raised."""
        answer, model = self.args
        headers = {name.lower(): value for name, value in answer.headers.items()}
        metadata = {"HTTPStatusCode": answer.status, "HTTPHeaders": headers, "RetryAttempts": 0}
        result: dict[str, Any] = {"ResponseMetadata": metadata}
        if not answer.reply:
            code = headers.get("x-amzn-errortype", str(answer.status)).partition(":")[0]
            result["Error"] = {"Code": code, "Message": answer.read().decode()}
            raise exceptions.ClientError(result, model.name) from None
        key = model.output_shape.serialization["payload"]
        return result | {key: _HealedStream(answer.reply, model)}


def _with_fallbacks(client: Any, name: str) -> Callable[..., Any]:
    method = getattr(type(client), name)

    @wraps(method)
    def call(*arguments: Any, **parameters: Any) -> Any:
        try:
            return method(client, *arguments, **parameters)
        except _AnsweredElsewhereError as answered:
            return answered.result()

    return call


@dataclass(repr=False, eq=False)
class _ClientTransport(Transport):
    """Sends a request by calling one of the client's methods, whose body the hooks then replace."""

    _method: Any
    _parameters: dict[str, Any]

    def send(self, request: Request, abort: Abort) -> Response:
        if request.foreign:  # The client's credentials are for its own endpoint.
            return shared_transport().send(request, abort)
        try:
            return _opened(open_unless_aborted(lambda: self._call(request), abort).answer, abort)
        except (exceptions.BotoCoreError, exceptions.ClientError, OSError) as error:
            raise _failure(error) from error

    def _call(self, request: Request) -> _Reconnect:
        """This runs on a thread of its own, in a copy of the caller's context."""
        _reconnect.set(reconnect := _Reconnect(request))
        with suppress(_RefusedError):
            self._method(**self._parameters)
        return reconnect


def _failure(error: Exception) -> TransportError:
    network = isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError | OSError)
    return TransportError(
        f"No response from Bedrock: {type(error).__name__}.",
        transient=network,
        refused=isinstance(error, _UNSENT) or not network,
        timed_out=isinstance(error, _TIMEOUTS),
    )


def _opened(answer: Any, abort: Abort) -> Response:
    body = answer.raw if answer.status_code < 300 else answer.content
    return forwarding.opened(body, answer.status_code, dict(answer.headers), abort)


class _HealedStream(EventStream):  # type: ignore[misc]
    """The reply's events as botocore's own stream gives them. `reply` is our view of it."""

    def __init__(self, reply: Reply, model: Any) -> None:
        self.reply = reply
        self._events = _events(reply, model)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._events

    def close(self) -> None:
        self.reply.close()


def _events(reply: Reply, model: Any) -> Iterator[dict[str, Any]]:
    shape, parse = model.get_event_stream_output(), EventStreamJSONParser().parse
    try:
        for event in chain.from_iterable(with_providers_error(reply)):
            if event.event == "error":
                said = eventstream.error_of(event)
                failure = {"Error": {"Code": said["type"], "Message": said.get("message", "")}}
                raise exceptions.EventStreamError(failure, model.name)
            body = event.data.encode("utf-8", "backslashreplace")
            if "chunk" in shape.members:
                yield {"chunk": {"bytes": body}}
            elif event.event == "contentBlockDelta" and (token := _as_token(body)):
                yield {event.event: token}
            else:
                frame = {"status_code": 200, "headers": {":event-type": event.event}, "body": body}
                yield from filter(None, [parse(frame, shape)])
    except StreamError as error:
        raise exceptions.ResponseStreamingError(error=error) from error


class _Token(msgspec.Struct, forbid_unknown_fields=True):
    delta: dict[Literal["text"], str]
    contentBlockIndex: int
    p: str = ""
    """Padding, which hides a token's length."""


_decode_token = msgspec.json.Decoder(_Token).decode


def _as_token(body: bytes) -> dict[str, Any] | None:
    """Nearly every event is a piece of text, which botocore parses at several times the cost."""
    try:
        token = _decode_token(body)
    except ValueError:
        return None
    fields = {"delta": token.delta, "contentBlockIndex": token.contentBlockIndex}
    return fields if token.delta else None
