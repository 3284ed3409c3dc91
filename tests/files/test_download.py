import errno
import gzip
import hashlib
import os
import pickle
import tracemalloc
from pathlib import Path

import pytest

import resumable
from resumable import DownloadError, Restart, RetriesExhaustedError, Until, UsageError
from resumable._files import partial
from resumable.testing import Cut, FileServer, FlakyProxy
from tests.files.support import (
    NEW,
    NEW_TAG,
    OLD,
    SIZE,
    THIRD,
    in_turn,
    names,
    no_wait,
    ranged,
    ranges_asked,
    whole,
)
from tests.platforms import WINDOWS, needs_modes, not_on_windows

DIGEST = hashlib.sha256(OLD).hexdigest()
THIRDS = [Cut(body_bytes=THIRD)]


def test_cut_after_every_third(client, target):
    recoveries = []
    with FileServer(OLD) as server, FlakyProxy(server.url, THIRDS, repeat=True) as proxy:
        saved = client.download(proxy.url, str(target), on_recovery=recoveries.append)
    assert (saved, saved.read_bytes()) == (target, OLD)
    assert server.statuses == [200, 206, 206]
    assert [(r.strategy, r.position, r.detail) for r in recoveries] == [
        ("ByteRange", THIRD, "bytes=10000-"),
        ("ByteRange", 2 * THIRD, "bytes=20000-"),
    ]
    assert names(target.parent) == ["file.bin"]


def test_file_replaced_after_the_first_cut(client, target):
    recoveries = []
    with (
        FileServer(OLD) as server,
        FlakyProxy(
            server.url, THIRDS, repeat=True, on_fault=lambda _: server.replace(NEW)
        ) as proxy,
    ):
        client.download(proxy.url, target, on_recovery=recoveries.append)
    assert server.statuses == [200, 200, 206, 206]
    assert target.read_bytes() == NEW
    assert recoveries[1].detail == "from the start"
    assert "changed" in str(recoveries[1].cause)


def test_random_faults_end_with_the_file(client, target):
    with FileServer(OLD[:6000]) as server:
        for seed in range(4):
            with FlakyProxy(server.url, seed=seed, max_faults=6) as proxy:
                assert client.download(proxy.url, target).read_bytes() == OLD[:6000]


@needs_modes
def test_existing_target_is_untouched_until_the_end(serve, target):
    target.write_bytes(b"yesterday's")
    target.chmod(0o600)
    seen = set()

    def look(done, total):
        seen.add(
            (target.read_bytes(), *{p.stat().st_mode & 0o77 for p in target.parent.glob("*t")})
        )

    resumable.download(serve(ranged(cut=THIRD)).url, target, progress=look, retry=no_wait())
    assert seen == {(b"yesterday's", 0)}
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (OLD, 0o600)


@not_on_windows("a symbolic link takes a privilege on Windows")
def test_link_is_followed_and_long_name_fits(serve, tmp_path):
    real, link = tmp_path / ("é" * 125), tmp_path / "link"
    link.symlink_to(real)
    assert resumable.download(serve(whole()).url, link) == link
    assert link.is_symlink()
    assert real.read_bytes() == OLD


def test_target_that_cannot_be_written_is_refused_before_any_request(serve, tmp_path):
    server = serve(whole())
    special = os.devnull if WINDOWS else tmp_path / "pipe"
    if not WINDOWS:
        os.mkfifo(special)
    for path, kind, message in [
        (tmp_path, DownloadError, "is a directory"),
        (f"{tmp_path}/new/", DownloadError, "no such directory"),
        (tmp_path / "missing" / "file", DownloadError, "no directory .*missing"),
        (special, DownloadError, "not a regular file"),
        (tmp_path / ("x" * 300), DownloadError, "too long"),
        ("", UsageError, "needs the path"),
        (None, UsageError, "needs the path"),
    ]:
        with pytest.raises(kind, match=message):
            resumable.download(server.url, path)
    assert (server.requests, names(tmp_path)) == ([], [] if WINDOWS else ["pipe"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sha256": ""}, "64 hexadecimal"),
        ({"sha256": DIGEST[:32]}, "64 hexadecimal"),
        ({"sha256": DIGEST * 2}, "64 hexadecimal"),
        ({"sha265": DIGEST}, "Did you mean sha256="),
        ({"progress": "yes"}, "True, or a function"),
        ({"strategy": Restart()}, "only ByteRange"),
        ({"until": Until.FOREVER}, "only Until.EOF"),
        ({"method": "head"}, "HEAD has no file"),
        ({"headers": {"range": "bytes=5-"}}, "seek in open_url"),
    ],
)
def test_option_that_cannot_work_is_named(options, message, serve, target):
    with pytest.raises(UsageError, match=message):
        resumable.download(serve(whole()).url, target, **options)


def test_digest_as_people_type_it(serve, target):
    url = serve(whole()).url
    for typed in (
        DIGEST.upper(),
        f"sha256:{DIGEST}",
        f"SHA256:{DIGEST.upper()}",
        f"\ufeff{DIGEST}\r\n",
        f"{DIGEST}  file.bin\n",
        bytes.fromhex(DIGEST),
    ):
        assert resumable.download(url, target, sha256=typed).read_bytes() == OLD
        target.unlink()


def test_wrong_digest_keeps_nothing_and_does_not_poison_the_next_run(serve, client, target):
    target.write_bytes(b"yesterday's")
    server = serve(in_turn(whole(NEW), ranged()))
    with pytest.raises(DownloadError, match=f"{hashlib.sha256(NEW).hexdigest()}, not {DIGEST}"):
        client.download(server.url, target, sha256=DIGEST)
    assert (names(target.parent), target.read_bytes()) == (["file.bin"], b"yesterday's")
    assert client.download(server.url, target, sha256=DIGEST).read_bytes() == OLD
    assert ranges_asked(server) == [None, None]


def test_digest_allows_a_resume_without_a_validator(serve, client, target):
    server = serve(ranged(OLD, {}, cut=THIRD))
    assert client.download(server.url, target, sha256=DIGEST).read_bytes() == OLD
    assert ranges_asked(server) == [None, "bytes=10000-", "bytes=20000-"]
    assert not any("If-Range" in request.headers for request in server.requests)


def test_join_that_fails_the_digest_is_fetched_again_once(serve, client, target):
    server = serve(in_turn(whole(NEW, {}, cut=THIRD), ranged(OLD, {})))
    assert client.download(server.url, target, sha256=DIGEST).read_bytes() == OLD
    target.unlink()
    server = serve(ranged(NEW, {}, cut=THIRD))
    with pytest.raises(DownloadError, match="SHA-256"):
        client.download(server.url, target, sha256=DIGEST)
    assert len(server.requests) == 6


def test_target_with_the_digest_costs_no_request(serve, target):
    server, counts = serve(whole()), []
    target.write_bytes(OLD[:-1])
    for _ in range(2):
        counts.clear()
        resumable.download(server.url, target, sha256=DIGEST, progress=lambda *c: counts.append(c))
    assert (len(server.requests), counts) == (1, [(SIZE, SIZE)])
    assert (target.read_bytes(), names(target.parent)) == (OLD, ["file.bin"])


def nodes(*contents, honours_if_range):
    """Servers that take turns, each with an ETag of its own. Every response is cut."""

    def handler(exchange):
        node = exchange.number % len(contents)
        tag = f'"node{node}"'
        stale = honours_if_range and exchange.request.headers.get("If-Range", tag) != tag
        (whole if stale else ranged)(contents[node], {"ETag": tag}, cut=THIRD)(exchange)

    return handler


@pytest.mark.parametrize("honours_if_range", [False, True])
def test_etag_of_each_node_is_joined_only_under_a_digest(honours_if_range, serve, client, target):
    handler = nodes(OLD, OLD, OLD, honours_if_range=honours_if_range)
    server = serve(handler)
    assert client.download(server.url, target, sha256=DIGEST).read_bytes() == OLD
    assert ranges_asked(server).count(None) == 1
    with pytest.raises(RetriesExhaustedError):
        client.download(serve(handler).url, target)
    with client.open_url(serve(handler).url) as file, pytest.raises(resumable.DivergedError):
        file.read()


@pytest.mark.parametrize("second", [whole, ranged])
def test_file_that_really_changed_under_a_digest_is_fetched_again(second, serve, client, target):
    server = serve(in_turn(whole(NEW, {"ETag": '"new"'}, cut=THIRD), second(), ranged()))
    assert client.download(server.url, target, sha256=DIGEST).read_bytes() == OLD


def test_tidy_end_that_fails_the_digest_may_be_a_cut(serve, client, target):
    server = serve(in_turn(whole(OLD[:THIRD], {}, framing="chunked"), ranged(OLD, {})))
    assert client.download(server.url, target, sha256=DIGEST).read_bytes() == OLD
    assert ranges_asked(server) == [None, "bytes=10000-"]
    target.unlink()
    for handler, requests in ((ranged, 2), (whole, 3)):
        server = serve(handler(NEW, {}, framing="chunked"))
        with pytest.raises(DownloadError, match="SHA-256"):
            client.download(server.url, target, sha256=DIGEST)
        assert len(server.requests) == requests


def test_error_says_how_far_it_got(serve, client, target):
    server = serve(in_turn(whole(cut=THIRD), lambda exchange: exchange.respond(503)))
    with pytest.raises(RetriesExhaustedError) as caught:
        client.download(f"{server.url}/?token=hunter2hunter2", target)
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert f"10,000 of 30,000 bytes are kept in {target}.resumable.part" in message
    assert "hunter2" not in message


def test_full_disk_is_named_and_keeps_the_partial_file(serve, target, monkeypatch):
    class Small(partial.io.FileIO):
        def write(self, data):
            room = THIRD - os.fstat(self.fileno()).st_size
            if not room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return super().write(data[:room])

    server = serve(ranged())
    with monkeypatch.context() as patch:
        patch.setattr(partial, "new_file", lambda path, permissions: Small(path, "w+"))
        with pytest.raises(DownloadError, match=r"the disk is full\. 10,000 of 30,000 bytes"):
            resumable.download(server.url, target)
    assert Path(f"{target}.resumable.part").read_bytes() == OLD[:THIRD]
    assert resumable.download(server.url, target, sha256=DIGEST).read_bytes() == OLD
    assert ranges_asked(server) == [None, f"bytes={THIRD - 1024}-"]


def test_progress_gets_the_counts(serve, client, target):
    counts = []

    def note(done, total):
        counts.append((done, total))

    client.download(serve(ranged(cut=THIRD)).url, target, progress=note)
    assert counts == sorted(set(counts))
    assert {(0, SIZE), (THIRD, SIZE), (SIZE, SIZE)} <= set(counts)
    counts.clear()
    client.download(serve(whole(framing="chunked")).url, target, progress=note)
    assert (counts[0], counts[-1]) == ((0, None), (SIZE, SIZE))


def test_error_in_progress_is_the_callers_own(serve, target):
    def fail(done, total):
        raise BrokenPipeError

    server = serve(whole())
    with pytest.raises(BrokenPipeError):
        resumable.download(server.url, target, progress=fail)
    assert (len(server.requests), names(target.parent)) == (1, [])


def test_bar_ends_full_after_starting_over(serve, tmp_path, capsys):
    server = serve(in_turn(whole(cut=THIRD), whole()))
    resumable.download(server.url, tmp_path / "a\x9b[2J", progress=True, retry=no_wait())
    last = capsys.readouterr().err.split("\r")[-1]
    assert last.startswith("a?[2J: 100%")
    assert "30.0k/30.0k" in last


@pytest.mark.parametrize("name", ["zeros", "zeros.gz"])
def test_compression_bomb_takes_flat_memory(name, serve, tmp_path):
    bomb = gzip.compress(bytes(4_000_000)) * 8
    url = serve(whole(bomb, {"Content-Encoding": "gzip"})).url
    resumable.download(serve(whole()).url, tmp_path / "imports")
    tracemalloc.start()
    try:
        saved = resumable.download(url, tmp_path / name)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert saved.stat().st_size == (32_000_000 if name == "zeros" else len(bomb))
    assert peak < 2_000_000


def test_stall_is_a_cut_and_the_default_read_timeout_is_a_minute(serve, target):
    def stall(exchange):
        exchange.start(200, {"ETag": '"old"'}, None, SIZE)
        exchange.send(OLD[:THIRD])
        exchange.stall()

    timeouts = []

    class Spy(resumable.Urllib3Transport):
        def send(self, request, abort):
            timeouts.append(request.timeout)
            return super().send(request, abort)

    url = serve(in_turn(stall, ranged())).url
    resumable.download(url, target, progress_timeout=0.1, transport=Spy(), retry=no_wait())
    assert target.read_bytes() == OLD
    assert set(timeouts) == {(10, 60)}


@pytest.mark.parametrize("now", [OLD, NEW], ids=["another node", "another file"])
def test_412_for_another_validator_is_asked_again_without_it(now, serve, client, target):
    def strict(exchange):
        if "If-Range" in exchange.request.headers:
            return exchange.respond(412)
        return ranged(now, NEW_TAG)(exchange)

    server = serve(in_turn(ranged(cut=THIRD), strict))
    digest = hashlib.sha256(OLD).hexdigest() if now == OLD else None
    assert client.download(server.url, target, sha256=digest).read_bytes() == now
    assert ranges_asked(server) == [None, *["bytes=10000-"] * 2] + [None] * (now == NEW)
