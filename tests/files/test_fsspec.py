"""The `resumable+http` protocol, under the libraries that read through fsspec."""

import contextlib
import gzip
import io
import random
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import fsspec
import pytest

import resumable
from resumable.integrations.fsspec import ResumableFileSystem
from resumable.testing import Cut, FileServer, FlakyProxy
from resumable.testing._file_server import _span
from tests.files.support import (
    MONDAY,
    NEW,
    NEW_TAG,
    OLD,
    THIRD,
    in_turn,
    names,
    ranged,
    register_protocols,
    whole,
)

ROWS = 20_000
TOTAL = sum(range(ROWS))
CSV = "\n".join(["n", *map(str, range(ROWS))]).encode()


@pytest.fixture(scope="module", autouse=True)
def registered():
    register_protocols()


@pytest.fixture
def files():
    return fsspec.filesystem("resumable+https")


@pytest.fixture
def cut():
    """`with cut(content, name) as url` serves it, and cuts each long response."""

    @contextlib.contextmanager
    def serving(content, name):
        cuts = []
        script = [Cut(body_bytes=30_000)]
        with (
            FileServer(content) as server,
            FlakyProxy(server.url, script, repeat=True, on_fault=cuts.append) as proxy,
        ):
            yield f"resumable+{proxy.url}/{name}"
        assert cuts

    return serving


@pytest.fixture(scope="module")
def parquet():
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"n": range(ROWS)}), file := io.BytesIO())
    return file.getvalue()


def test_pandas_reads_through_cuts(cut, parquet):
    import pandas

    with cut(gzip.compress(CSV), "t.csv.gz") as url:
        assert pandas.read_csv(url, storage_options={"headers": {"X-Key": "k"}}).n.sum() == TOTAL
    with cut(parquet, "t.parquet?signature=s") as url:
        assert pandas.read_parquet(url).n.sum() == TOTAL


def test_pyarrow_dataset_reads_through_cuts(cut, parquet, files):
    import pyarrow.dataset

    with cut(parquet, "t.parquet") as url:
        table = pyarrow.dataset.dataset([url, url], filesystem=files).to_table()
    assert sum(table["n"].to_pylist()) == 2 * TOTAL


def test_duckdb_reads_through_cuts(cut, files):
    import duckdb
    import pyarrow.parquet

    # Another column keeps the parts of the first one apart, so that several threads read them.
    dice = random.Random(1)
    table = pyarrow.table({"n": range(ROWS), "noise": [dice.randbytes(50) for _ in range(ROWS)]})
    pyarrow.parquet.write_table(table, file := io.BytesIO(), row_group_size=ROWS // 10)
    parquet = file.getvalue()
    offline = {"autoinstall_known_extensions": False}
    with cut(parquet, "t.parquet?signature=s") as url, duckdb.connect(config=offline) as database:
        database.register_filesystem(files)
        assert database.sql(f"select sum(n) from read_parquet('{url}')").fetchall() == [(TOTAL,)]


def test_file_that_a_pool_of_threads_works_on_has_one_position(files, monkeypatch):
    monkeypatch.delitem(sys.modules, "duckdb", raising=False)
    with FileServer(OLD) as server, files.open(server.url) as file, ThreadPoolExecutor(1) as pool:
        file.seek(100)
        pool.submit(file.seek, 200).result()
        assert file.read(5) == OLD[200:205]


def test_duckdbs_threads_each_read_where_they_sought(files):
    import duckdb  # noqa: F401

    with FileServer(OLD) as server, files.open(server.url) as file, ThreadPoolExecutor(1) as pool:

        def other(method, *arguments):
            return pool.submit(method, *arguments).result()

        file.seek(100)
        other(file.seek, 200)
        assert (file.read(5), other(file.read, 5)) == (OLD[100:105], OLD[200:205])
        # A file that is handed from thread to thread is read on, as any other is.
        file.seek(300)
        assert other(file.read, 5) + file.read(5) == OLD[300:310]
        file.seek(400)
        file.readinto(bytearray(5))
        assert file.read(5) == OLD[405:410]
        file.seek(500)
        other(file.seek, 5, io.SEEK_CUR)
        assert file.read(5) == OLD[505:510]
        file.seek(600)
        file.readline()
        other(file.seek, 700)
        assert file.read(5) == OLD[700:705]


@pytest.mark.parametrize("step", [500_000, -500_000])
def test_twenty_small_reads_cost_under_two_megabytes(step, files):
    content = random.Random(1).randbytes(10_200_000)
    starts = range(200_000, len(content), abs(step))[:: step // abs(step)]

    def cost(server):
        asked = [_span(r.headers["Range"], len(content)) for r in server.requests]
        server.requests.clear()
        return sum(map(len, asked))

    with FileServer(content) as server:
        with files.open(server.url) as file:
            for start in starts:
                file.seek(start)
                assert file.read(100) == content[start : start + 100]
        assert (len(starts), cost(server) < 2_000_000) == (20, True)
        for start in starts:
            assert files.cat_file(server.url, start, start + 100) == content[start : start + 100]
        assert cost(server) < 2_000_000


@pytest.mark.parametrize(
    ("handler", "content"),
    [
        (whole(), OLD),
        (whole(framing="chunked"), OLD),
        (ranged(OLD, {}, most=1), OLD),
        (ranged(b""), b""),
        (lambda e: whole(OLD[:1] if "Range" in e.request.headers else OLD)(e), OLD),
        (ranged(gzip.compress(OLD), {"Content-Encoding": "gzip"}, most=1), OLD),
    ],
    ids=["no ranges", "no length", "no validator", "empty", "bare slice", "compressed"],
)
def test_server_without_usable_ranges_gives_the_whole_file(handler, content, serve, files):
    assert files.cat(serve(handler).url) == content


def test_file_that_changes_between_reads_is_an_error(files):
    with FileServer(OLD * 10) as server, files.open(server.url) as file:
        assert file.read(10) == OLD[:10]
        server.replace(NEW * 10)
        with pytest.raises(resumable.DivergedError):
            file.read()


def test_facts_of_a_file(serve, files):
    url = serve(ranged(OLD, {"ETag": '"old"', "Last-Modified": MONDAY})).url
    monday = datetime(2026, 1, 5, 10, tzinfo=timezone.utc)
    with resumable.open_url(url) as file:
        assert (file.etag, file.modified) == ('"old"', monday)
    info = files.info(url)
    assert (info["size"], info["ETag"], files.modified(url)) == (len(OLD), '"old"', monday)
    with pytest.raises(PermissionError, match="Read-only"):
        files.open(url, "wb")


def test_etag_is_that_of_the_bytes_that_were_read(serve, files):
    with resumable.open_url(serve(in_turn(whole(cut=0), whole(NEW, NEW_TAG))).url) as file:
        assert (file.read(), file.etag) == (NEW, '"new"')
    with files.open(serve(in_turn(ranged(most=1), whole(NEW, NEW_TAG))).url) as file:
        assert (file.read(), file.etag) == (NEW, '"new"')


def test_duckdb_reads_a_file_that_comes_with_no_length(serve, files):
    import duckdb

    url = f"resumable+{serve(whole(CSV, {}, framing='chunked')).url}/t.csv"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.register_filesystem(files)
        assert database.sql(f"select sum(n) from read_csv('{url}')").fetchall() == [(TOTAL,)]


@pytest.mark.parametrize("how", [{}, {"framing": "chunked"}], ids=["a length", "none"])
@pytest.mark.parametrize(
    ("start", "end"),
    [(-5, None), (None, -5), (3, -5), (-9, -2), (-(10**9), 4), (-2, -9), (8, 7), (3, 8), (None, 0)],
)
def test_part_of_a_file_is_as_a_slice_of_it(serve, files, how, start, end):
    url = serve(whole(CSV, {}, **how)).url
    assert files.cat_file(url, start, end) == CSV[start:end]


def test_only_a_missing_file_is_not_found(serve, files):
    missing = serve(lambda exchange: exchange.respond(404)).url
    with pytest.raises(FileNotFoundError):
        fsspec.open(f"resumable+{missing}").open()
    assert isinstance(files, ResumableFileSystem)
    assert (files.exists(missing), files.glob(missing)) == (False, [])
    with pytest.raises(resumable.HTTPStatusError):
        files.exists(serve(lambda exchange: exchange.respond(403)).url)


def test_listing_a_tar_file_takes_few_requests(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for number in range(60):
            member = tarfile.TarInfo(str(number))
            member.size = 150_000
            archive.addfile(member, io.BytesIO(bytes(member.size)))
    with FileServer(content.getvalue()) as server, files.open(server.url) as file:
        with tarfile.open(fileobj=file) as archive:
            assert archive.getnames() == [str(number) for number in range(60)]
        assert len(server.requests) < 12


@pytest.mark.parametrize("query", ["", "?signature=a/b", "?fields[]=*"])
def test_query_is_no_pattern(query, serve, files, tmp_path):
    server = serve(ranged())
    url = f"resumable+{server.url}/a.bin{query}"
    files.get(url, tmp_path / "named")
    files.get(url, f"{tmp_path}/new/")
    files.get([url], tmp_path)
    assert (names(tmp_path), len(server.requests)) == (["a.bin", "named", "new"], 3)
    for name in ("named", "new/a.bin", "a.bin"):
        assert (tmp_path / name).read_bytes() == OLD
    with pytest.raises(resumable.UsageError, match="name one file"):
        files.get([url, f"{url.partition('?')[0]}?other"], tmp_path)
    files.get_file(url, copy := io.BytesIO())
    assert files.cat(url) == copy.getvalue() == OLD


@pytest.mark.parametrize("kind", ["blockcache", "filecache", "simplecache"])
def test_caches_read_through_cuts(kind, cut, tmp_path):
    options = {kind: {"cache_storage": str(tmp_path)}}
    with cut(OLD * 4, "a.bin?signature=s") as url, fsspec.open(f"{kind}::{url}", **options) as file:
        assert file.read() == OLD * 4
    with fsspec.open(f"{kind}::{url}", **options) as file:  # The server is gone.
        assert file.read() == OLD * 4


def test_cache_that_reads_ahead_in_a_thread_gets_the_right_blocks(files, monkeypatch):
    read, ahead, moved = resumable.RemoteFile.read, threading.Event(), threading.Event()

    def read_late_in_the_background(file, size):
        if threading.current_thread() is not threading.main_thread() and not ahead.is_set():
            ahead.set()
            moved.wait(0.1)
        return read(file, size)

    monkeypatch.setattr(resumable.RemoteFile, "read", read_late_in_the_background)
    options = {"cache_type": "background", "block_size": 1000}
    with FileServer(OLD) as server, files.open(server.url, **options) as file:
        for start in (0, 20_000, 1000):
            file.seek(start)
            assert file.read(10) == OLD[start : start + 10]
            assert ahead.wait(5)
            if start:
                moved.set()


def test_home_directory_is_a_directory(serve, files, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    files.get(f"{serve(ranged()).url}/a.bin", "~")
    assert (tmp_path / "a.bin").read_bytes() == OLD


def test_failed_copy_leaves_no_file_for_a_cache_to_trust(serve, files, tmp_path):
    url = serve(in_turn(whole(cut=THIRD), lambda exchange: exchange.respond(404))).url
    with pytest.raises(FileNotFoundError):
        files.get_file(url, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_block_cache_gets_neither_a_second_version_nor_a_failed_block(files, tmp_path):
    cached = fsspec.filesystem("blockcache", fs=files, cache_storage=str(tmp_path))
    with FileServer(OLD * 10) as server:
        with cached.open(server.url, block_size=4096) as file:
            assert file.read(10) == OLD[:10]
            server.replace(NEW * 10)
            with pytest.raises(resumable.DivergedError):
                file.read()
        server.replace(NEW)
        with pytest.raises(resumable.DivergedError, match="Clear that cache"):
            cached.open(server.url, block_size=4096)
        server.replace(OLD * 10)
        with cached.open(server.url, block_size=4096) as file:
            assert file.read() == OLD * 10
