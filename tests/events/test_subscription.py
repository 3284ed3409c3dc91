"""A subscription's choice of decoder."""

import pytest

from resumable import Auto
from resumable._events.subscription import Subscription
from resumable.strategies.base import StreamSpec
from resumable.wire.messages import Head, Headers, Request
from resumable.wire.ndjson import NDJSONDecoder
from resumable.wire.sse import SSEDecoder

REQUEST = Request("GET", "http://127.0.0.1/")


def only_lines(head):
    return NDJSONDecoder if head.content_type == "text/x-lines" else None


@pytest.mark.parametrize(
    ("framing", "content_type", "decoder"),
    [
        (None, "text/event-stream", SSEDecoder),
        (None, "application/jsonl", NDJSONDecoder),
        (None, "text/html", None),
        ("ndjson", "text/event-stream", NDJSONDecoder),
        (only_lines, "text/x-lines", NDJSONDecoder),
        (only_lines, "text/event-stream", None),
    ],
)
def test_the_framing_chooses_the_decoder(framing, content_type, decoder):
    subscription = Subscription(Auto(), StreamSpec(REQUEST), framing)
    head = Head(200, Headers({"Content-Type": content_type}), REQUEST)
    assert subscription.wants(head) == bool(decoder)
    if decoder:
        subscription.accept(head)
        assert type(subscription.decoder) is decoder
