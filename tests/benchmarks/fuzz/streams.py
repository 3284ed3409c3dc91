"""Targets: the decoders, and the duplicate guard behind them."""

import resumable
from resumable.wire.ndjson import NDJSONDecoder
from resumable.wire.sse import SSEDecoder, encode_event
from tests.benchmarks.fuzz.playback import SSE, URL, Played, only_our_errors, played

WORDS = (
    *("\n", "\n", "\n\n", "\n\n", "\r", "\r\n", "\r\n\r\n", ":", ": ", " ", "\t", "\0", "\x0b"),
    *("data", "data:", "data: ", "data: x\n", "data: x\n\n", "id", "id:", "id: ", "id: 1\n"),
    *("event", "event: ", "event: e\n", "retry", "retry: ", "retry: 10\n", "Data: ", "x", "1", "-"),
    *(
        "\xef\xbb\xbf",
        "\xc3\xa9",
        "\xf0\x9f\x8c\xb2",
        "\xf0\x9f",
        "\xff",
        "\xe2\x80\xa8",
        "\xc2\x85",
    ),
    *(
        "\xd9\xa1",
        "{",
        "}",
        "[",
        "]",
        '"',
        "[DONE]",
        '{"n": 1}\n',
        "event: error\n",
        "event: end\n",
    ),
)
STRATEGIES = (
    resumable.Auto(),
    resumable.LastEventId(allow_gaps=True),
    resumable.Restart(),
    resumable.Rejoin(),
    resumable.Cursor(position="n", query="after"),
    resumable.Cursor(position="n", url="/{job}/{position}", capture={"job": "job"}),
    resumable.Cursor(position="n", header="Position"),
)


def some_bytes(dice):
    """Noise, the format's words in any order, or lines that are nearly right."""
    form = dice.below(6)
    if form == 5:
        return dice.take(dice.below(256))
    text = (
        dice.text(WORDS, 40) if form == 4 else "".join(_line(dice) for _ in range(dice.below(24)))
    )
    return text.encode("latin-1")


def _line(dice):
    field = dice.pick(["data", "data", "data", "id", "event", "retry", "", "x"])
    value = dice.pick([": ", ": ", ":", ":  ", ""]) + dice.pick(["1", ""]) + dice.text(WORDS, 2)
    return field + value + dice.pick(["\n", "\n", "\r\n", "\r"]) * dice.pick([1, 2])


def decode(decoder, reads):
    events = [event for read in reads for event in decoder.feed(read)]
    return events + decoder.finish(True), decoder.retry, decoder.unfinished, decoder.stray()


def decoders(dice):
    """The result does not depend on how the bytes are split, and what was decoded encodes."""
    data = some_bytes(dice)
    for kind in (NDJSONDecoder, SSEDecoder):
        whole = decode(kind(), [data])
        assert decode(kind(), dice.split(data)) == whole
        assert decode(kind(), (data[i : i + 1] for i in range(len(data)))) == whole
    events = [event for event in whole[0] if event.event and "\0" not in event.event]
    again = decode(SSEDecoder(), map(encode_event, events))[0]
    assert [(event.data, event.event) for event in again] == [
        (event.data, event.event) for event in events
    ]


def some_events(dice):
    """Few ids and few contents, so that replays, repeats and gaps are common."""
    blocks = []
    for _ in range(dice.below(10)):
        n = dice.below(8)
        data = f'{{"n": {n}, "job": "j"}}'
        blocks += [
            dice.pick([f"id: {n}\n", f"id: {n}\n", "", "id:\n", f"id: {n}-{n}\n", f"id: x{n}\n"]),
            dice.pick(["", "", "", "event: ping\n", "event: other\n"]),
            dice.pick([f"data: {data}\n", f"data: {data}\n", "data: same\n", "data:\n", ""]),
            f"data: {dice.spoil_text(data)}\n\n" if dice.one_in(12) else "\n",
        ]
    return "".join(blocks).encode() + (some_bytes(dice) if dice.one_in(8) else b"")


def feed(dice):
    def answer(request, number):
        headers = SSE | {"Content-Type": "application/x-ndjson"} if dice.one_in(16) else SSE
        return Played(dice.split(some_events(dice)), headers, cut=dice.one_in(2))

    return played(answer)


def reconnects(dice):
    """Each connection brings any events at all."""
    until = dice.pick([None, None, resumable.Until.EOF, resumable.Until.FOREVER])
    with only_our_errors():
        stream = resumable.events(URL, strategy=dice.pick(STRATEGIES), until=until, **feed(dice))
        for event in stream:
            assert isinstance(event.data, str)
            if dice.one_in(8):
                stream.checkpoint()
