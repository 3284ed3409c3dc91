"""NDJSON exports: lines that are not JSON, and files that go on by range."""

import gzip
import json
import random
from itertools import islice

import pytest

import resumable
from resumable import ContentTypeError, Cursor, DivergedError, NotResumableError, Until
from resumable.testing import Cut, End, FileServer, FlakyProxy
from tests.core.support import InLines, cut, read, script, sent, status, tidy

NDJSON = "application/x-ndjson"
ROWS = [json.dumps({"n": n, "name": "Zoë" * (n % 7)}, ensure_ascii=False) for n in range(200)]
FILE = "".join(f"{row}\n" for row in ROWS).encode()
CLICKHOUSE = "Code: 395, e.displayText() = DB::Exception: Value passed to 'throwIf' is non zero"
ENDINGS = {
    "chunked": lambda body: tidy(body, content_type=NDJSON),
    "sized": lambda body: status(200, body, content_type=NDJSON),
    "closed": lambda body: tidy(body, content_type=NDJSON, framing="close"),
    "broken": lambda body: cut(body, content_type=NDJSON),
}


def lines(url, **options):
    return read(url, framing="ndjson", **options)


def after(count, url, **options):
    with resumable.events(url, framing="ndjson", **options) as stream:
        assert len(list(islice(stream, count))) == count
        return json.dumps(stream.checkpoint())


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("rest", ["", "\n", '\n{"n": 2}\n'])
@pytest.mark.parametrize("options", [{}, {"data": "select", "until": Until.EOF}])
def test_error_text_in_an_export_is_an_error_that_quotes_it(play, ending, rest, options):
    run = play(ENDINGS[ending](f'{{"n": 1}}\n{CLICKHOUSE}{rest}'), **options)
    assert (run.data, type(run.error), run.requests) == (['{"n": 1}'], ContentTypeError, 1)
    assert "Code: 395" in str(run.error) and not run.stream.finished


@pytest.mark.parametrize("ending", ["chunked", "broken"])
@pytest.mark.parametrize("rest", ["\n", "\n__exception__\n"])
@pytest.mark.parametrize("form", ['{"exception": "%s"}', '["%s"]'])
def test_error_that_clickhouse_writes_as_json_is_no_row(play, ending, rest, form):
    said = "Code: 395. DB::Exception: Value passed to 'throwIf' function is non-zero"
    row, headers = f'{{"exception":"{said}"}}', {"X-ClickHouse-Query-Id": "1"}
    answer = tidy if ending == "chunked" else cut
    run = play(answer(f"{row}\n{form % said}{rest}", content_type=NDJSON, headers=headers))
    assert (run.data, type(run.error), run.requests) == ([row], resumable.ProviderError, 1)
    assert said in str(run.error) and not run.stream.finished
    elsewhere = play(ENDINGS["chunked"](f"{form % said}\n"))
    assert (elsewhere.data, elsewhere.error) == ([form % said], None)


@pytest.mark.parametrize("rest", [b"", b"\n", b"\n2\n"])
def test_bytes_that_are_not_utf_8_are_an_error(play, rest):
    run = play(ENDINGS["chunked"](b'1\n{"a":"Zo\xeb"}' + rest))
    assert (run.data, type(run.error)) == (["1"], ContentTypeError)
    assert "not UTF-8" in str(run.error) and "xeb" in str(run.error)


def test_lines_that_end_in_cr_alone_are_named(play):
    assert "CR alone" in str(play(ENDINGS["sized"]("[1]\r[2]\r")).error)


@pytest.mark.parametrize("ending", ["sized", "chunked"])
def test_whole_body_with_a_broken_last_line_is_not_called_a_cut(play, ending):
    run = play(ENDINGS[ending]('1\n{"n": 2'))
    assert (type(run.error), run.stream.recoveries) == (ContentTypeError, [])
    assert "cut" not in str(run.error).lower() and '{"n": 2' in str(run.error)


def test_cut_inside_a_line_is_still_a_cut(play):
    for rest in ['{"n": 2', "tru", "-", '"Zo\xc3'.encode("latin-1")]:
        body = b"1\n" + (rest if isinstance(rest, bytes) else rest.encode())
        assert type(play(ENDINGS["broken"](body)).error) is NotResumableError


def test_line_that_a_proxy_ended_is_asked_for_again(play):
    steps = ENDINGS["chunked"]('{"n": 1}\n{"n"'), ENDINGS["chunked"]('{"n": 2}\n')
    run = play(*steps, strategy=Cursor(position="n", query="after"))
    assert (len(run.data), run.error) == (2, None)


def test_all_that_an_event_can_parse_is_json(play):
    values = ["NaN", '"\\ud800"', " [1e999] ", "[" * 9999 + "]" * 9999, "9" * 50]
    assert play(ENDINGS["sized"]("\r\n\n".join(values))).data == values


def test_sse_keeps_the_standards_rule_for_bad_bytes(play):
    assert play(tidy(b"data: Zo\xeb\n\ndata: [DONE]\n\n")).data == ["Zo\ufffd"]


@pytest.mark.parametrize("fault", [Cut, End])
@pytest.mark.parametrize("content", [FILE, b"\xef\xbb\xbf" + FILE.replace(b"\n", b"\r\n\n")[:-3]])
def test_file_goes_on_by_range_wherever_it_is_cut(transport, fault, content):
    dice = random.Random(1)
    cuts = [fault(body_bytes=dice.randint(1, 900)) for _ in range(12)]
    with FileServer(content) as files, FlakyProxy(files.url, cuts) as proxy:
        run = lines(proxy.url, transport=transport)
    assert (run.data, run.error, run.stream.finished) == (ROWS, None, True)
    assert files.statuses == [200] + [206] * 12
    assert {event.id for event in run.events} == {None}


@pytest.mark.parametrize("count", [0, 1, 77, 199, 200])
@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("reads", [None, InLines])
def test_file_goes_on_from_a_checkpoint(count, packed, reads):
    with FileServer(gzip.compress(FILE) if packed else FILE) as files:
        saved = after(count, files.url, transport=reads and reads())
        run = lines(files.url, resume_from=saved)
    assert (run.data, run.error) == (ROWS[count:], None)
    assert (206 in files.statuses) == bool(reads and count > 1 and not packed)


def test_batches_of_a_file_come_once_across_crashes_and_skipped_lines(tmp_path):
    options = {"checkpoint_file": tmp_path / "position.json", "framing": "ndjson"}
    options |= {"heartbeat": lambda event: event.json()["n"] % 3 == 0}
    got, finished = [], False
    with FileServer(FILE) as files:
        while not finished:
            with resumable.events(files.url, transport=InLines(), **options) as stream:
                batches = stream.batches(20)
                got += next(batches)
                finished = next(batches, None) is None  # This one is lost in the crash.
    assert [event.data for event in got] == [row for n, row in enumerate(ROWS) if n % 3]
    assert files.statuses.count(206) == 6


@pytest.mark.parametrize("server", [{"ranges": False}, {}])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_changed_file_is_never_joined_and_an_unchanged_one_is(server, pack):
    content = pack(FILE)
    with FileServer(content, **server) as files:
        with FlakyProxy(files.url, [Cut(body_bytes=len(content) // 2)]) as proxy:
            assert lines(proxy.url).data == ROWS
        saved = after(50, files.url, transport=InLines())
        files.replace(pack(FILE + b"1\n"))
        run = lines(files.url, resume_from=saved)
    assert (run.data, type(run.error)) == ([], DivergedError)


def test_rewrite_that_keeps_the_validator_and_the_size_is_noticed(play):
    def rest(exchange):
        start = int(exchange.request.headers["Range"][6:-1])
        span = {"Content-Range": f"bytes {start}-{len(FILE) - 1}/{len(FILE)}"}
        exchange.respond(206, FILE.replace(b"name", b"city")[start:], tag | span)

    tag = {"ETag": '"5f5e100-2710"'}
    run = play(cut(FILE[:3000], headers=tag, framing=len(FILE)), rest, framing="ndjson")
    assert type(run.error) is DivergedError and "city" not in "".join(run.data)


def test_file_that_changed_before_its_first_line_is_read_anew(play):
    one, other = ({"headers": {"ETag": tag}, "content_type": NDJSON} for tag in ('"a"', '"b"'))
    assert play(cut("[1", **one), tidy("2\n", **other)).data == ["2"]


def test_file_without_a_trusted_validator_is_not_resumed(play):
    run = play(cut("1\n", headers={"ETag": 'W/"1"'}, content_type=NDJSON))
    assert (type(run.error), run.requests) == (NotResumableError, 1)


def test_live_feed_with_a_fixed_date_is_not_skipped_by_count(play):
    dates = {"Last-Modified": "Thu, 01 Jan 1998 00:00:00 GMT", "Date": "1 Jan 2020 00:00:00 GMT"}
    head = {"headers": dates, "content_type": NDJSON}
    run = play(cut("1\n2\n", **head), cut("5\n6\n7\n", **head))
    assert (run.data, type(run.error)) == (["1", "2"], DivergedError)


@pytest.mark.parametrize("tag", ['"1"', 'W/"1"'])
def test_file_with_a_content_encoding_is_read_again(play, tag):
    packed = gzip.compress(FILE)
    head = {"headers": {"ETag": tag, "Content-Encoding": "gzip"}, "content_type": NDJSON}
    run = play(cut(packed[: len(packed) // 2], **head), tidy(packed, **head))
    assert (run.data, run.error, sent(run.server, "Range")) == (ROWS, None, [None, None])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_empty_file_is_whole(pack):
    with FileServer(pack(b"")) as files:
        run = lines(files.url)
    assert (run.data, run.error, run.stream.finished, files.statuses) == ([], None, True, [200])


def test_compressed_file_that_is_short_is_not_whole(play):
    run = play(status(200, gzip.compress(FILE)[:-4]), framing="ndjson")
    assert run.error and run.data == ROWS


def test_zstd_file_is_unpacked_or_its_package_is_named(play):
    frame = b"\x28\xb5\x2f\xfd\x20\x02\x11\x00\x00" + b"1\n"
    run = play(status(200, frame), framing="ndjson")
    assert run.data == ["1"] or (not run.data and "urllib3[zstd]" in str(run.error))


@pytest.mark.parametrize("quirk", ["short ranges", "an earlier range", "a login page", "416"])
def test_odd_answer_to_a_range_loses_nothing(serve, quirk):
    def answer(exchange):
        headers, asked = {"ETag": '"1"'}, exchange.request.headers.get("Range")
        if not exchange.number:
            return cut(FILE[:1000], headers=headers, framing=len(FILE))(exchange)
        if not asked:
            return exchange.respond(200, FILE, headers)
        if quirk == "416":
            return exchange.respond(416)
        if quirk == "a login page" and exchange.number == 1:
            return exchange.respond(200, "<html>", content_type="text/html")
        start = int(asked[6:-1]) - 5 * (quirk == "an earlier range")
        part = FILE[start:][: 999 if quirk == "short ranges" else None]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(FILE)}"
        return exchange.respond(206, part, headers)

    run = lines(serve(answer).url)
    if quirk == "416":
        assert (type(run.error), run.data) == (DivergedError, ROWS[: FILE[:1000].count(b"\n")])
    else:
        assert (run.data, run.error) == (ROWS, None)


def test_file_at_a_signed_url_goes_on_at_the_next_one():
    with FileServer(FILE) as files:
        urls = (f"{files.url}/rows.jsonl?se={n}&sig=s{n}" for n in range(9))
        saved = after(50, urls.__next__, transport=InLines())
        assert lines(urls.__next__, resume_from=saved).data == ROWS[50:]
    assert files.statuses == [200, 206] and files.requests[1].url.endswith("se=1&sig=s1")


@pytest.mark.parametrize("signature", ["sig", "md5"])
def test_checkpoint_of_one_signed_url_is_not_taken_for_another_query(signature):
    with FileServer(FILE) as files:
        url = f"{files.url}/rows.jsonl?{signature}=s&topic="
        saved = after(50, lambda: url + "a", transport=InLines())
        with pytest.raises(resumable.CheckpointError, match="another request"):
            resumable.events(lambda: url + "b", resume_from=saved)


def test_range_that_the_caller_asked_for_is_all_that_is_read(serve):
    server = serve(script(status(206, "1\n", {"ETag": '"1"', "Content-Range": "bytes 5-6/9"})))
    assert lines(server.url, headers={"Range": "bytes=5-6"}).data == ["1"]
