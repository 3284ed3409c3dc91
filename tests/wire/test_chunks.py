"""The framing of a chunked body."""

import random

import pytest

from resumable import LimitError, TransportError
from resumable.wire.chunks import MAX_TRAILERS, ChunkDecoder

SIZE_LINES = (b"%x\r\n", b"%X\r\n", b"%040x\r\n", b"%x;a=b\r\n", b"%x \r\n", b"%x\n")
ENDS = (b"0\r\n\r\n", b"000;a\r\n\r\n", b"0\r\n5\r\nSum: 1\r\n\r\n")
LOOKS_LIKE_FRAMING = (b"1\r\na\r\n", b"0\r\n\r\n", b"\r\n", b"a", b"x" * 700)


def test_any_split_gives_the_same_content_and_ends_at_the_last_byte():
    dice = random.Random(1)
    for _ in range(2000):
        contents = dice.choices(LOOKS_LIKE_FRAMING, k=dice.randrange(6))
        wire = b"".join(dice.choice(SIZE_LINES) % len(c) + c + b"\r\n" for c in contents)
        wire += dice.choice(ENDS)
        decoder, got = ChunkDecoder(), b""
        while wire:
            assert not decoder.over
            size = dice.choice([1, 2, 3, 6, 11, 707, 5000])
            got, wire = got + decoder.feed(wire[:size]), wire[size:]
        assert (got, decoder.over, decoder.error) == (b"".join(contents), True, None)


@pytest.mark.parametrize(
    "rest, kind",
    [
        (b"-5\r\nhello\r\n0\r\n\r\n", TransportError),
        (b"\r\n0\r\n\r\n", TransportError),
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n", TransportError),
        (b"0" * 70_000, LimitError),
        (b"0\r\n" + b"A: b\r\n" * (MAX_TRAILERS + 1), LimitError),
    ],
    ids=["negative", "blank", "a second response", "endless size", "endless trailers"],
)
def test_damage_is_an_error_after_the_content_before_it(rest, kind):
    decoder = ChunkDecoder()
    assert decoder.feed(b"2\r\nok\r\n" + rest) == b"ok"
    assert decoder.over and type(decoder.error) is kind


def test_it_can_take_over_inside_a_chunk():
    assert ChunkDecoder(due=5).feed(b"llo\r\n1\r\n!\r\n") == b"llo!"
