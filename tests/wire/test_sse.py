import itertools
import json
import random
import re
import tracemalloc

import pytest

from resumable.errors import LimitError, UsageError
from resumable.wire.decoder import MAX_EVENT_BYTES, MAX_ID_BYTES, MAX_RETRY_SECONDS, MAX_STRAY_BYTES
from resumable.wire.event import Event
from resumable.wire.sse import SSEDecoder, encode_event

BOM = b"\xef\xbb\xbf"


def decode(*chunks, last_id=None):
    decoder = SSEDecoder(last_id)
    return [event for chunk in chunks for event in decoder.feed(chunk)]


def after(*chunks):
    decoder = SSEDecoder()
    for chunk in chunks:
        decoder.feed(chunk)
    return decoder


def by_the_standard(body, last_id):
    """The events and the retry time, by the standard's steps, with the whole body at hand."""
    events, retry = [], None
    data, name, has_id = "", "", False
    for line in re.split("\r\n|\r|\n", body.decode("utf-8", "replace").removeprefix("\ufeff"))[:-1]:
        if not line:
            if data:
                inherited = bool(last_id) and not has_id
                events.append(Event(data[:-1], name or "message", last_id or None, inherited))
            elif has_id:
                events.append(Event("", "", last_id or None))
            data, name, has_id = "", "", False
            continue
        field, _, value = line.partition(":")
        value = value.removeprefix(" ")
        if field == "data":
            data += value + "\n"
        elif field == "event":
            name = value
        elif field == "id" and "\0" not in value:
            last_id, has_id = value, True
        elif field == "retry" and re.fullmatch("[0-9]+", value):
            retry = min(int(value) / 1000, MAX_RETRY_SECONDS)
    return events, retry


def random_body(rng):
    names = [b"data"] * 5 + [b"id", b"event"] * 3 + [b"retry", b"", b"Data", b"{", BOM + b"data"]
    values = [b"", b" ", b"a", b"12", b":", b"\0", b"\xff", b"\xe6\x97", "日😀\u2028\x85".encode()]
    ends = rng.choice([[b"\n"], [b"\n"], [b"\r\n"], [b"\n", b"\r", b"\r\n"]])
    parts = [rng.choice([b"", b"", BOM, BOM[:2], BOM * 2])]
    for _ in range(rng.randrange(25)):
        parts += [rng.choice(names), rng.choice([b": ", b": ", b":", b""])]
        parts += rng.choices(values, k=rng.randrange(3))
        parts += rng.choices(ends, k=rng.choice([1, 1, 1, 2, 2, 3]))
    body = b"".join(parts)
    return body[: len(body) - rng.randrange(6)]


@pytest.mark.parametrize(
    "order", list(itertools.permutations(["id", "event", "data"])), ids="-".join
)
def test_fields_may_come_in_any_order_and_change_it(order):
    rng = random.Random(0)
    usual = "".join(f"{name}: {name[0]}1\n" for name in order).encode() + b"\n"
    for _ in range(100):
        reads = [usual, usual * 2 + random_body(rng) + b"\n\n" + usual, usual]
        assert decode(*reads) == by_the_standard(b"".join(reads), None)[0], reads


@pytest.mark.parametrize("seed", range(4))
def test_output_matches_the_standard_however_the_bytes_are_split(seed):
    rng = random.Random(seed)
    for _ in range(250):
        body, last_id = random_body(rng), rng.choice([None, "7"])
        leftovers = set()
        for cuts in ([], range(len(body)), sorted(rng.choices(range(len(body) + 1), k=5))):
            decoder = SSEDecoder(last_id)
            bounds = zip([0, *cuts], [*cuts, len(body)], strict=True)
            events = [event for start, end in bounds for event in decoder.feed(body[start:end])]
            assert (events, decoder.retry) == by_the_standard(body, last_id), body
            leftovers.add((decoder.unfinished, decoder.stray()))
        assert len(leftovers) == 1, body


@pytest.mark.parametrize(
    ("body", "events"),
    [
        (b"id: 1\nevent: a\ndata: x\n\n", [Event("x", "a", "1")]),
        (b"data:  x\ndata\ndata:y\n\n", [Event(" x\n\ny")]),
        (b"data:\n\n", [Event("")]),
        (b"event: a\n\ndata: x\n\n", [Event("x")]),
        (b"id: 1\n\ndata: x\n\n", [Event("", "", "1"), Event("x", id="1", inherited=True)]),
        (b"id: 1\n\nid: \ndata: x\n\n", [Event("", "", "1"), Event("x")]),
        (b"id: 1\0\ndata: x\n\n", [Event("x")]),
        (b"id:  1\ndata: x\n\n", [Event("x", id=" 1")]),
        (b"data: \xff\r\r", [Event("\ufffd")]),
        (BOM + b"data: x\n\n" + BOM + b"data: y\n\n", [Event("x")]),
        (b"id: 1\ndata: x\n", []),
    ],
)
def test_blocks_are_read_as_the_standard_says(body, events):
    assert decode(body) == events


def test_id_of_the_last_connection_is_inherited():
    assert decode(b"data: x\n\n", last_id="4") == [Event("x", id="4", inherited=True)]


def test_end_of_the_body_completes_nothing():
    assert after(b"data: x\n").finish(framed=True) == []


@pytest.mark.parametrize(
    ("value", "seconds"),
    [("1500", 1.5), ("9" * 10_000, MAX_RETRY_SECONDS), ("-1", None), ("1_0", None), ("٣", None)],
    ids=["plain", "absurd", "signed", "underscore", "arabic"],
)
def test_retry_takes_only_ascii_digits(value, seconds):
    assert after(f"retry: {value}\n".encode()).retry == seconds


@pytest.mark.parametrize(
    ("body", "unfinished"),
    [(b"data: x\n\n", False), (b": a\n: b", False), (b"d", True), (b"id: 1\n: a\n", True)],
)
def test_only_part_of_an_event_counts_as_unfinished(body, unfinished):
    assert after(body).unfinished is unfinished


def test_bare_json_is_kept_as_stray_text():
    error = {"error": {"code": 503, "message": "overloaded"}}
    decoder = after(b"data: x\n\n: ping\n", json.dumps(error, indent=2).encode())
    assert json.loads(decoder.stray()) == error


@pytest.mark.parametrize("cut", [b"da", b"data: {", b": pi"])
def test_cut_field_is_not_stray(cut):
    assert after(cut).stray() == ""


def test_stray_text_is_bounded():
    assert len(after(b"junk\n" * 20_000, b"more junk").stray()) == MAX_STRAY_BYTES


def test_oversized_id_stops_decoding_after_the_good_events():
    decoder = SSEDecoder()
    longest = "i" * MAX_ID_BYTES
    body = f"id: {longest}\ndata: a\n\nid: {longest}i\ndata: b\n\ndata: c\n\n".encode()
    assert decoder.feed(body) == [Event("a", id=longest)]
    assert isinstance(decoder.error, LimitError)
    assert decoder.feed(b"\n\ndata: d\n\n") == []


@pytest.mark.parametrize("read", [b"x" * 65536, b"x" * 65529 + b"\ndata: "], ids=["line", "lines"])
def test_endless_event_is_stopped_at_the_limit(read):
    decoder = after(b"data: ", *[read] * 1000)
    assert decoder.error is None
    for _ in range(30):
        assert decoder.feed(read) == []
    assert isinstance(decoder.error, LimitError)


def test_oversized_event_within_one_read_is_refused():
    decoder = SSEDecoder()
    assert decoder.feed(b"data: a\n\ndata: " + b"x" * MAX_EVENT_BYTES + b"\n\n") == [Event("a")]
    assert isinstance(decoder.error, LimitError)


def test_endless_comments_take_no_memory():
    decoder = after(b"data: x\n")
    tracemalloc.start()
    try:
        for _ in range(200):
            decoder.feed((b":" + b"c" * 998 + b"\n") * 64)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000
    assert decoder.feed(b"\n") == [Event("x")]


@pytest.mark.parametrize(
    "event",
    [Event(""), Event(" a\n\nb\n", " name", " 1"), Event("日\u2028", "end"), Event("", "", "3")],
)
def test_encoded_event_decodes_to_itself(event):
    assert decode(encode_event(event)) == [event]


def test_encoder_omits_what_is_implied():
    assert encode_event(Event("x", id="1", inherited=True)) == b"data: x\n\n"
    assert encode_event(Event("x", id="1"), retry_ms=50) == b"retry: 50\nid: 1\ndata: x\n\n"


@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
def test_data_cannot_forge_a_field(end):
    text = f"a{end}{end}id: 9{end}data: b"
    assert decode(encode_event(Event(text))) == [Event("a\n\nid: 9\ndata: b")]


@pytest.mark.parametrize("field", ["event", "id"])
@pytest.mark.parametrize("bad", ["\n", "\r", "\0"])
def test_name_and_id_cannot_forge_a_field(field, bad):
    with pytest.raises(UsageError, match=field):
        encode_event(Event("x", **{field: f"a{bad}data: b"}))


def test_lone_surrogate_survives_inside_json():
    [event] = decode(encode_event(Event('"\ud83d"')))
    assert event.json() == "\ud83d"
