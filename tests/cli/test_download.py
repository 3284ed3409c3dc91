import base64
import hashlib
import os
import random
from pathlib import Path

import pytest

from resumable.testing import Cut, FileServer, FlakyProxy

CONTENT = random.Random(1).randbytes(20_000)


@pytest.fixture
def files():
    with FileServer(CONTENT) as server:
        yield server


def test_cut_file_is_saved_under_the_urls_name(cli, files):
    with FlakyProxy(f"{files.url}/a/my%20data.bin?x=/y", [Cut(body_bytes=5000)]) as proxy:
        status, out, err = cli("download", proxy.url, "--sha256", files.sha256.upper())
    assert (status, out, err.count("\n"), "ByteRange" in err) == (0, "", 1, True)
    assert os.listdir() == ["my data.bin"]
    assert Path("my data.bin").read_bytes() == CONTENT


def test_file_that_has_the_digest_is_left_alone(cli, files):
    for _ in range(2):
        assert cli("download", f"{files.url}/file", "--sha256", files.sha256).status == 0
    assert cli("download", f"{files.url}/file", "--sha256", "0" * 64).status == 2
    assert (Path("file").read_bytes(), files.statuses) == (CONTENT, [200])


def test_second_run_goes_on(cli, files):
    with FlakyProxy(files.url, [Cut(body_bytes=5000)]) as proxy:
        assert cli("download", proxy.url, "-o", "file", "--retry", "0").status == 4
        assert cli("download", proxy.url, "-o", "file", "-C", "-").status == 0
    assert (Path("file").read_bytes(), files.statuses) == (CONTENT, [200, 206])


def test_wrong_digest_fails(cli, files):
    assert cli("download", files.url, "-o", "file", "--sha256", "0" * 64).status == 6
    assert cli("download", files.url, "-o", "-", "--sha256", "0" * 64).status == 6
    status, _, err = cli("download", files.url, "-o", "file", "--sha256", "abc")
    assert (status, "sha256 digest must" in err, os.listdir()) == (2, True, [])


def test_pipe_gets_the_bytes_and_a_terminal_does_not(cli, on_terminal, files):
    with FlakyProxy(files.url, [Cut(body_bytes=5000)]) as proxy:
        status, out, _ = cli("download", proxy.url, "-o", "-", "--sha256", files.sha256)
    assert (status, out.encode(errors="surrogateescape")) == (0, CONTENT)
    assert cli("download", files.url, "-o", os.devnull) == (0, "", "")
    status, shown = on_terminal("download", files.url, "-o", "-")
    assert (status, shown.count("\n")) == (2, 1)


def test_pipe_fails_on_the_servers_digest(cli, serve):
    digest = {"Content-MD5": base64.b64encode(hashlib.md5(b"right").digest()).decode()}
    right, wrong = (
        serve(lambda exchange, body=body: exchange.respond(200, body, digest)).url
        for body in ("right", "wrong")
    )
    assert cli("download", right, "-o", "-") == (0, "right", "")
    status, _, err = cli("download", wrong, "-o", "-")
    assert (status, "Content-MD5" in err, "--checksum none" in err) == (6, True, True)
    assert cli("download", wrong, "-o", "-", "--checksum", "none") == (0, "wrong", "")
    own = hashlib.sha256(b"wrong").hexdigest()
    assert cli("download", wrong, "-o", "-", "--sha256", own) == (0, "wrong", "")


def test_bar_is_drawn_on_a_terminal(on_terminal, files):
    with FlakyProxy(files.url, [Cut(body_bytes=5000)]) as proxy:
        status, shown = on_terminal("download", proxy.url, "-o", "file")
    assert (status, "100%" in shown, "ByteRange" in shown) == (0, True, True)
    assert on_terminal("download", files.url, "-o", "file", "-s") == (0, "")


def test_url_cannot_choose_a_directory_or_replace_a_file(cli, files):
    Path("into").mkdir()
    assert cli("download", f"{files.url}/..%2F..%5Cname", "-o", "into").status == 0
    assert Path("into/name").read_bytes() == CONTENT
    Path("mine").write_text("mine")
    for path in ("", "/", "/.profile", "/%2E%2E", "/a%1B", "/a%00", "/mine"):
        status, _, err = cli("download", files.url + path)
        assert (status, "-o" in err) == (2, True)
    assert (sorted(os.listdir()), Path("mine").read_text()) == (["into", "mine"], "mine")


def test_file_that_ends_by_closing_needs_saying_so(cli, serve):
    def handler(exchange):
        exchange.start(content_type="text/csv", framing="close")
        exchange.send("a,b\n")

    url = f"{serve(handler).url}/file"
    status, _, err = cli("download", url)
    assert (status, "--until eof" in err) == (5, True)
    assert cli("download", url, "--until", "eof").status == 0
    assert Path("file").read_text() == "a,b\n"


def test_checksum_of_another_algorithm_and_of_the_server(cli, serve):
    md5 = hashlib.md5(CONTENT).hexdigest()
    stale = {"Content-MD5": base64.b64encode(bytes(16)).decode()}
    url = serve(lambda exchange: exchange.respond(200, CONTENT, stale)).url
    status, _, err = cli("download", url, "-o", "file")
    assert (status, "pass --checksum none" in err, os.listdir()) == (6, True, [])
    assert cli("download", url, "-o", "file", "--checksum", "none").status == 0
    assert cli("download", url, "-o", "other", "--checksum", f"md5:{md5}").status == 0
    assert cli("download", url, "-o", os.devnull, "--checksum", f"md5:{md5}").status == 0
    assert cli("download", url, "-o", os.devnull, "--checksum", f"md5:{'0' * 32}").status == 6


def test_if_changed_keeps_the_urls_name_up_to_date(cli, serve):
    versions = [("old", "05"), ("odd", "05"), ("new", "06")]

    def handler(exchange):
        text, day = versions[exchange.number]
        exchange.respond(200, text, {"Last-Modified": f"Mon, {day} Jan 2026 10:00:00 GMT"})

    url = f"{serve(handler).url}/file"
    for expected in ("old", "old", "new"):
        assert cli("download", url, "--if-changed", "--connections", "2").status == 0
        assert Path("file").read_text() == expected
    assert cli("download", url, "--connections", "0").status == 2
