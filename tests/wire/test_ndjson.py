import pytest

from resumable.errors import LimitError
from resumable.wire.decoder import MAX_EVENT_BYTES
from resumable.wire.event import Event
from resumable.wire.ndjson import NDJSONDecoder


def test_lines_do_not_depend_on_how_the_bytes_are_split():
    body = '\ufeff{"a": "日\u2028"}\r\n\n \r\n[1,\r2]\n\ufeff3\n'.encode()
    for size in range(1, len(body) + 1):
        decoder = NDJSONDecoder()
        chunks = [body[start : start + size] for start in range(0, len(body), size)]
        events = [event for chunk in chunks for event in decoder.feed(chunk)]
        assert events == [Event('{"a": "日\u2028"}'), Event("[1,\r2]"), Event("\ufeff3")]
        assert not decoder.unfinished


@pytest.mark.parametrize(
    ("line", "framed", "whole"),
    [
        ('{"a": 1}', False, True),
        ("true", False, True),
        ("12", True, True),
        ("12", False, False),
        ('{"a": 1', True, False),
        pytest.param("[" * 100_000, True, False, id="deep"),
    ],
)
def test_last_line_without_a_newline_counts_only_if_surely_whole(line, framed, whole):
    decoder = NDJSONDecoder()
    assert decoder.feed(line.encode()) == []
    assert decoder.finish(framed) == ([Event(line)] if whole else [])
    assert decoder.unfinished is not whole


def test_trailing_space_is_not_an_unfinished_line():
    decoder = NDJSONDecoder()
    decoder.feed(b"1\n \r")
    assert decoder.finish(framed=True) == []
    assert not decoder.unfinished


@pytest.mark.parametrize("end", [b"", b"\n3\n"])
def test_oversized_line_stops_decoding_after_the_good_lines(end):
    decoder = NDJSONDecoder()
    assert decoder.feed(b"1\n" + b"2" * (MAX_EVENT_BYTES + 1) + end) == [Event("1")]
    assert isinstance(decoder.error, LimitError)
    assert decoder.feed(b"\n4\n") == decoder.finish(framed=True) == []
