import codecs
from pathlib import Path

import pytest

from resumable.cli import _curl as curl
from resumable.testing import FeedServer

JSON = '{\n  "q": "é日",\n  "n": 0.10000000000000000001\n}'


@pytest.fixture
def sent(cli):
    """The request that these arguments make."""
    with FeedServer(1) as feed:

        def send(*words, stdin=b""):
            assert cli("events", feed.url, *words, stdin=stdin) == (0, '{"n": 1}\n', "")
            return feed.requests[-1]

        yield send


def test_headers(sent):
    Path("headers").write_bytes(codecs.BOM_UTF8 + b"X-File: 1\r\n\r\nX-Twice: b\r\n")
    lines = ["X-Time:12:30 ", "X-Twice: a", "@headers", "Cache-Control:", "X-Empty;", "accept: x/y"]
    headers = sent(*(word for line in lines for word in ("-H", line))).headers
    names = ("X-Time", "X-Twice", "X-File", "Cache-Control", "X-Empty", "Accept")
    assert [headers.get(name) for name in names] == ["12:30", "a, b", "1", None, "", "x/y"]


def test_method_and_login(sent):
    request = sent("-XPUT", "-u", "me:a:b")
    assert (request.method, request.headers["Authorization"]) == ("PUT", "Basic bWU6YTpi")


def test_data_is_a_form_unless_told_otherwise(sent):
    request = sent("-d", "a=1", "-d", "@-", stdin=b"b=2\r\n")
    assert (request.method, request.body) == ("POST", b"a=1&b=2")
    assert request.headers["Content-Type"] == "application/x-www-form-urlencoded"
    assert sent("-d", "{}", "-H", "content-type: text/x").headers["Content-Type"] == "text/x"
    assert sent("--data-binary", "@-", stdin=b"\xff\r\n").body == b"\xff\r\n"
    assert sent("--data-raw", "@me").body == b"@me"
    assert sent("-d", "").method == "POST"


def test_json_file_is_sent_alike_however_it_was_saved(sent):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        for newline in ("\n", "\r\n"):
            saved = f"{JSON}\n".replace("\n", newline).encode(encoding)
            Path("body.json").write_bytes(saved)
            for request in (sent("--json", "@body.json"), sent("--json", "@-", stdin=saved)):
                assert request.body == JSON.encode()
                assert request.headers["Content-Type"] == "application/json"
            assert sent("-d", "@body.json").body == JSON.replace("\n", "").encode()


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--json", '{"a": 1,}'], 2, "line 1 column"),
        (["--json", '{"a": NaN}'], 2, "NaN is not allowed"),
        (["--json", "body.json"], 2, "put @ before"),
        (["--json", "@missing.json"], 6, "missing.json: No such file"),
        (["--json", "@latin.json"], 2, "latin.json is not text in UTF-8"),
        (["--json", "@large.json"], 2, "larger than the limit"),
        (["--json", "{}", "-d", "a"], 2, "one of"),
        (["-H", "@-", "-d", "@-"], 2, "only once"),
        (["-H", "Bearer hunter2"], 2, "no colon"),
        (["-H", "Authorization:", "Bearer", "hunter2"], 2, "quotes"),
        (["-H", "X-Key: hunter2\nX-Other: 1"], 2, "line break"),
        (["-u", "hunter2"], 2, "USER:PASSWORD"),
        (["-X", "NO GOOD"], 2, "-X takes an HTTP method"),
        (["-m", "nan"], 2, "seconds above 0"),
        (["-o", ""], 2, "empty"),
    ],
)
def test_mistake_is_named_and_nothing_is_sent(cli, serve, monkeypatch, words, status, cause):
    monkeypatch.setattr(curl, "MAX_INPUT_BYTES", 100)
    Path("latin.json").write_bytes('"é"'.encode("latin-1"))
    Path("large.json").write_text(f'"{"x" * 100}"')
    server = serve(lambda exchange: exchange.respond(204))
    result = cli("events", server.url, *words)
    assert (result.status, result.err.count("\n"), server.requests) == (status, 1, [])
    assert cause in result.err
    assert "hunter2" not in result.err
