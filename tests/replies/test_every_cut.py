"""A chat stream cut at every byte, from the status line on."""

import json

import pytest

from resumable.testing._exchange import LAST_CHUNK, chunk
from tests.replies.support import DONE, ask, encode

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
PIECES = ["Zoë\r\n", "折り鶴🌲"]
TEXT = "".join(PIECES)


def events(pieces):
    choices = [*({"delta": {"content": piece}} for piece in pieces), {"finish_reason": "stop"}]
    compact = {"ensure_ascii": False, "separators": (",", ":")}
    return [*(json.dumps({"choices": [choice]}, **compact) for choice in choices), DONE]


def response(events):
    return HEAD + chunk("".join(encode(event, "\r\n") for event in events).encode()) + LAST_CHUNK


# A transport sees only bytes and a strategy only events, so each needs one sweep.
@pytest.mark.parametrize(
    ("transport", "ids"), [("requests", False), ("urllib3", True)], indirect=["transport"]
)
def test_chat_cut_at_any_byte_gives_the_uncut_text(serve, transport, ids):
    whole = list(enumerate(events(PIECES), 1)) if ids else events(PIECES)
    first, cuts = response(whole), []

    def handler(exchange):
        if cuts:
            exchange.raw(first[: cuts.pop()])
            exchange.cut()
            return
        after = int(exchange.request.headers.get("Last-Event-ID", 0))
        # A restart splits the text elsewhere.
        exchange.raw(response(whole[after:] if ids else events(["Zo", "ë\r", "\n折り", "鶴🌲"])))
        exchange.keep_alive()

    server, used = serve(handler), set()
    for offset in range(len(first)):
        cuts.append(offset)
        reply = ask(server, {"temperature": 0}, transport=transport)
        assert ("".join(reply), reply.finish_reason, reply.spliced) == (TEXT, "stop", False), offset
        assert len(reply.recoveries) <= 1, offset
        used |= {recovery.strategy for recovery in reply.recoveries}
    assert used == {"Replace", "LastEventId" if ids else "Restart"}
