import csv
import gc
import gzip
import io
import os
import random
import tarfile
import threading
import zipfile

import pytest

import resumable
from resumable import DivergedError, NotResumableError, RetriesExhaustedError
from resumable._files import cache, remote
from resumable._files.read_ahead import BLOCK, BUFFER
from resumable.testing import Cut, FileServer, FlakyProxy
from tests.files.support import (
    NEW,
    OLD,
    SIZE,
    TAG,
    THIRD,
    in_turn,
    no_wait,
    ranged,
    ranges_asked,
    whole,
)
from tests.platforms import needs_fork

BIG = random.Random(3).randbytes(2_000_000)
MEMBERS = {f"{n}.bin": BIG[n * 10_000 :][:10_000] for n in range(200)}
SERVERS = {"ranges": {}, "no ranges": {"ranges": False}, "no validator": {"etag": False}}


@pytest.fixture
def small_cache(monkeypatch):
    """So that a file of 2 MB does not fit in memory."""
    monkeypatch.setattr(cache, "WHILE_SEQUENTIAL", 100_000)
    monkeypatch.setattr(cache, "IN_MEMORY", 200_000)


def counting_client():
    """A client, and a list of the sizes of its reads."""
    received = []

    class Counting(resumable.Urllib3Transport):
        def send(self, request, abort):
            response = super().send(request, abort)
            read = response.read

            def counted(decode=True):
                chunk = read(decode)
                received.append(len(chunk))
                return chunk

            response.read = counted
            return response

    return resumable.Client(transport=Counting(), retry=no_wait()), received


def test_csv_in_gzip_resumes_underneath(client):
    rows = [[str(n), "é" * (n % 7)] for n in range(5000)]
    content = gzip.compress("".join(f"{a},{b}\r\n" for a, b in rows).encode())
    with (
        FileServer(content) as server,
        FlakyProxy(server.url, [Cut(body_bytes=3000)], repeat=True) as proxy,
        client.open_url(proxy.url) as file,
        gzip.open(file, "rt", encoding="utf-8", newline="") as text,
    ):
        assert list(csv.reader(text)) == rows
        assert {recovery.strategy for recovery in file.recoveries} == {"ByteRange"}


@pytest.mark.parametrize("kind", SERVERS)
def test_tarfile_resumes_underneath(kind, small_cache):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        for name, data in list(MEMBERS.items())[:40]:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    with (
        FileServer(packed.getvalue(), **SERVERS[kind]) as server,
        FlakyProxy(server.url, [Cut(body_bytes=150_000), None, Cut(body_bytes=5000)]) as proxy,
        resumable.open_url(proxy.url, retry=no_wait()) as file,
        tarfile.open(fileobj=file) as archive,
    ):
        found = {member.name: archive.extractfile(member).read() for member in archive.getmembers()}
    assert found == dict(list(MEMBERS.items())[:40])


@pytest.fixture(scope="module")
def zipped():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in MEMBERS.items():
            archive.writestr(name, data)
    return packed.getvalue()


@pytest.mark.parametrize("kind", SERVERS)
@pytest.mark.parametrize("order", ["forward", "backward", "random"])
def test_zipfile_downloads_the_file_once_in_any_order(order, kind, zipped, small_cache):
    names = list(MEMBERS)[:: -1 if order == "backward" else 1]
    if order == "random":
        random.Random(1).shuffle(names)
    client, received = counting_client()
    with (
        FileServer(zipped, **SERVERS[kind]) as server,
        client.open_url(server.url) as file,
        zipfile.ZipFile(file) as archive,
    ):
        assert {name: archive.read(name) for name in names} == MEMBERS
    assert sum(received) == len(zipped)
    assert len(server.requests) <= (8 if order == "forward" else 35)


def test_one_member_of_a_zip_costs_little(zipped):
    client, received = counting_client()
    with FileServer(zipped) as server, client.open_url(server.url) as file:
        assert zipfile.ZipFile(file).read("100.bin") == MEMBERS["100.bin"]
    assert sum(received) <= 4 * BLOCK


def spans_asked(server):
    pairs = (asked.removeprefix("bytes=").split("-") for asked in ranges_asked(server)[1:])
    return [range(int(first), int(last) + 1) for first, last in pairs]


def test_large_read_after_a_seek_is_one_request_for_little_more(client):
    reads = [(1_500_000, 300_001), (400_000, 70_000), (700_000, 200_000), (900_000, 200_000)]
    with FileServer(BIG) as server, client.open_url(server.url) as file:
        for start, size in reads:
            file.seek(start)
            assert file.read(size) == BIG[start : start + size]
    assert len(spans_asked(server)) == len(reads)
    assert all(
        len(span) <= size + BUFFER
        for span, (_, size) in zip(spans_asked(server), reads, strict=True)
    )


def test_read_ahead_grows_only_while_reading_is_sequential(client):
    with FileServer(BIG) as server, client.open_url(server.url) as file:
        file.seek(1_000_000)
        assert b"".join(iter(lambda: file.read(100), b"")) == BIG[1_000_000:]
        scan = spans_asked(server)
        file.seek(500_000)
        assert file.read(100) == BIG[500_000:500_100]
    assert len(scan) <= 6
    assert len(spans_asked(server)[-1]) <= BLOCK + 2 * BUFFER


def large_members(comment=b""):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.comment = comment
        for n in range(12):
            archive.writestr(str(n), BIG[n : 400_000 + 7 * n])
    return packed.getvalue()


@pytest.mark.parametrize("kind", ["plain", "comment", "zip64"])
def test_zip_member_is_one_request_for_its_own_bytes(kind, monkeypatch):
    if kind == "zip64":
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 400_040)
    content, chosen = large_members(b"a commit" * (kind == "comment")), [9, 2, 7, 4]
    with FileServer(content) as server, resumable.open_url(server.url) as file:
        archive = zipfile.ZipFile(file)
        for n in chosen:
            with archive.open(str(n)) as member:
                assert b"".join(member) == BIG[n : 400_000 + 7 * n]
    starts = [member.header_offset for member in archive.infolist()]
    assert spans_asked(server)[1:] == [range(starts[n], starts[n + 1]) for n in chosen]


def test_zip_members_are_not_asked_for_whole_once_one_was_left_unread():
    with FileServer(large_members()) as server, resumable.open_url(server.url) as file:
        archive = zipfile.ZipFile(file)
        for n in (10, 8, 6, 4):
            assert archive.open(str(n)).read(10) == BIG[n : n + 10]
    assert all(len(span) <= 2 * BLOCK for span in spans_asked(server)[-2:])


def test_damaged_zip_directory_changes_no_byte():
    dice, content = random.Random(1), large_members()
    starts = [member.header_offset for member in zipfile.ZipFile(io.BytesIO(content)).infolist()]
    with FileServer(b"") as server, resumable.Client() as client:
        for _ in range(12):
            damaged = bytearray(content)
            for _ in range(8):
                at = -dice.randrange(5, 600)
                damaged[at : at + 4] = dice.choice([b"\xff" * 4, b"PK\6\6", dice.randbytes(4)])
            server.replace(bytes(damaged))
            with client.open_url(server.url) as file:
                for start in (len(content) - 22, *dice.sample(starts, 2)):
                    file.seek(start)
                    assert file.read(30) == damaged[start : start + 30]


def test_walk_through_a_tar_file_is_a_scan_and_is_kept_for_extraction(small_cache, monkeypatch):
    # Python 3.14 first reads 128 KiB to look for zstd, and then goes back.
    monkeypatch.setattr(cache, "WHILE_SEQUENTIAL", 2_200_000)
    packed, contents = io.BytesIO(), [BIG[n : 100_000 * (1 + n % 4)] for n in range(40)]
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for n, data in enumerate(contents):
            member = tarfile.TarInfo(str(n))
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    client, received = counting_client()
    with FileServer(packed.getvalue()) as server, client.open_url(server.url) as file:
        archive = tarfile.open(fileobj=file)  # noqa: SIM115 (it does not own the file)
        listed = archive.getmembers()
        assert len(server.requests) <= 10
        assert [archive.extractfile(member).read() for member in listed] == contents
    assert sum(received) <= len(server.content)


def test_read_ahead_of_a_walk_ends_with_it():
    with FileServer(BIG * 4) as server, resumable.open_url(server.url) as file:
        for start in (*range(4_000_000, 5_000_000, 200_000), 2_500_000):
            file.seek(start)
            assert file.read(100) == server.content[start : start + 100]
    sizes = [len(span) for span in spans_asked(server)]
    assert [size > 2 * BLOCK for size in sizes] == [False, False, False, True, False]


def test_reading_to_the_end_is_one_request(client):
    with FileServer(BIG) as server:
        with client.open_url(server.url) as file:
            assert b"".join(file) == BIG
        with client.open_url(server.url) as file:
            file.seek(1_000_000)
            assert file.read() == BIG[1_000_000:]
    assert ranges_asked(server) == [None, None, "bytes=1000000-1999999"]


@pytest.mark.parametrize("kind", SERVERS)
def test_behaves_as_a_local_file_through_cuts(kind, small_cache, monkeypatch):
    monkeypatch.setattr(remote, "CACHE_WITH_RANGES", 300_000)
    for seed in range(4):
        dice, local = random.Random(seed), io.BytesIO(BIG)
        script = [dice.choice([None, Cut(body_bytes=dice.randrange(90_000))]) for _ in range(12)]
        with (
            FileServer(BIG, **SERVERS[kind]) as server,
            FlakyProxy(server.url, script) as proxy,
            resumable.open_url(proxy.url, retry=no_wait()) as file,
        ):
            for _ in range(30):
                name, *arguments = dice.choice(
                    [
                        ("read", dice.randrange(200_000)),
                        ("read", dice.randrange(20)),
                        ("readline",),
                        ("seek", dice.randrange(len(BIG) + 50_000)),
                        ("seek", -dice.randrange(70_000), 2),
                        ("seek", dice.randrange(500), 1),
                        ("tell",),
                    ]
                )
                assert getattr(file, name)(*arguments) == getattr(local, name)(*arguments)


@pytest.mark.parametrize("kind", SERVERS)
def test_change_is_noticed_after_a_seek(kind, small_cache):
    with FileServer(BIG, **SERVERS[kind]) as server, resumable.open_url(server.url) as file:
        assert file.read() == BIG
        server.replace(BIG[:-1] + b"!")
        file.seek(0)
        for _ in range(2):
            with pytest.raises(DivergedError, match="changed"):
                file.read(10)


def test_going_back_survives_a_cut_while_reading_again(serve, small_cache):
    chunked = {"framing": "chunked"}
    cut = whole(BIG, cut=1000, **chunked)
    server = serve(in_turn(whole(BIG, **chunked), cut, cut, whole(BIG, **chunked)))
    with resumable.open_url(server.url, retry=no_wait()) as file:
        assert file.read(1_000_000) == BIG[:1_000_000]
        file.seek(5000)
        assert file.read() == BIG[5000:]
    assert ranges_asked(server) == [None] * 4


def test_validator_of_a_second_reading_counts_only_once_the_prefix_is_confirmed(serve, client):
    first = whole(OLD, {}, cut=THIRD)
    with client.open_url(serve(in_turn(first, whole(NEW, cut=9), ranged(NEW))).url) as file:
        assert file.read(THIRD) == OLD[:THIRD]
        with pytest.raises(DivergedError):
            file.read(1)
    server = serve(in_turn(first, whole(cut=2 * THIRD), ranged()))
    with client.open_url(server.url) as file:
        assert file.read() == OLD
    assert ranges_asked(server) == [None, None, "bytes=20000-"]


def test_shorter_file_is_a_change(serve, client):
    script = in_turn(whole(OLD, {}, cut=THIRD, framing="chunked"), whole(OLD[:9], {}))
    with client.open_url(serve(script).url) as file, pytest.raises(DivergedError):
        file.read()


def test_outage_after_a_seek_gets_the_whole_budget(serve):
    busy = [lambda exchange: exchange.respond(503)] * 5
    with resumable.open_url(
        serve(in_turn(whole(BIG), *busy, ranged(BIG))).url, retry=no_wait()
    ) as file:
        file.seek(-3, 2)
        assert file.read() == BIG[-3:]
        assert len(file.recoveries) == 5


def test_seek_does_not_send_a_post_again(serve, small_cache):
    server = serve(ranged(BIG))
    with resumable.open_url(server.url, json={}) as file:
        assert file.read() == BIG
        file.seek(0)
        with pytest.raises(NotResumableError, match="POST is not sent twice"):
            file.read(1)
    assert len(server.requests) == 1


def test_failure_is_final_and_never_looks_like_the_end(serve):
    server = serve(in_turn(whole(cut=THIRD), lambda exchange: exchange.respond(503)))
    with resumable.open_url(server.url, retry=no_wait()) as file:
        for _ in range(2):
            with pytest.raises(RetriesExhaustedError, match="stopped at 10,000 of 30,000 bytes"):
                file.read(SIZE)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("kind", SERVERS)
@pytest.mark.parametrize("seeks", [False, True], ids=["in mid-response", "with a temporary file"])
@needs_fork
def test_both_sides_of_a_fork_read_the_right_bytes(seeks, kind, client, small_cache):
    with FileServer(BIG, **SERVERS[kind]) as server, client.open_url(server.url) as file:
        start = file.seek(-len(BIG), 2) + len(file.read(400_000)) if seeks else len(file.read(10))
        here, there = os.pipe()
        if not (child := os.fork()):
            try:
                os.read(here, 1)
                file.seek(1_500_000)
                right = file.read() == BIG[1_500_000:]
                file.seek(0)
                os._exit(0 if right and file.read() == BIG else 1)
            finally:
                os._exit(2)
        middle = file.read(300_000) if seeks else b""
        os.write(there, b"!")
        assert os.waitpid(child, 0)[1] == 0
        assert middle + file.read() == BIG[start:]
        file.seek(0)
        assert file.read() == BIG
        os.close(here)
        os.close(there)


def test_looks_like_a_binary_file(serve):
    with resumable.open_url(serve(whole()).url + "/data.bin?token=secret") as file:
        assert (file.mode, file.size, file.seekable(), file.writable()) == ("rb", SIZE, True, False)
        assert file.name.endswith("/data.bin")
        assert "secret" not in repr(file)
        assert file.peek(1)[:1] == OLD[:1]
        with pytest.raises(OSError, match="before the start"):
            file.seek(-SIZE - 1, 2)
    with pytest.raises(ValueError, match="closed"):
        file.read(1)


@pytest.fixture
def stalling(serve):
    """The URL of a file that stops coming, and an event that is set when the client leaves."""
    left = threading.Event()

    def handler(exchange):
        exchange.start(200, TAG, None, SIZE)
        exchange.send(OLD[:THIRD])
        exchange.stall()
        left.set()

    return serve(handler).url, left


def test_close_from_another_thread_wakes_a_read(stalling, client):
    url, left = stalling
    file = client.open_url(url)
    assert file.read(THIRD) == OLD[:THIRD]
    threading.Timer(0.03, file.close).start()
    with pytest.raises(ValueError, match="closed"):
        file.read()
    assert left.wait(10)


def test_dropping_it_releases_the_connection(stalling, client):
    url, left = stalling
    gc.disable()
    try:
        assert client.open_url(url).read(5) == OLD[:5]
        assert left.wait(10)
    finally:
        gc.enable()
