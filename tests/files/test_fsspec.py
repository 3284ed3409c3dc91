"""The `resumable+http` protocol, under the libraries that read through fsspec."""

import contextlib
import gzip
import io
import random
from datetime import datetime, timezone

import fsspec
import pytest

import resumable
from resumable.integrations.fsspec import ResumableFileSystem
from resumable.testing import Cut, FileServer, FlakyProxy
from resumable.testing._file_server import _span
from tests.files.support import MONDAY, NEW, OLD, ranged, register_protocols, whole

ROWS = 20_000
TOTAL = sum(range(ROWS))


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

    text = "\n".join(["n", *map(str, range(ROWS))]).encode()
    with cut(gzip.compress(text), "t.csv.gz") as url:
        assert pandas.read_csv(url, storage_options={"headers": {"X-Key": "k"}}).n.sum() == TOTAL
    with cut(parquet, "t.parquet?signature=s") as url:
        assert pandas.read_parquet(url).n.sum() == TOTAL


def test_pyarrow_dataset_reads_through_cuts(cut, parquet, files):
    import pyarrow.dataset

    with cut(parquet, "t.parquet") as url:
        table = pyarrow.dataset.dataset([url, url], filesystem=files).to_table()
    assert sum(table["n"].to_pylist()) == 2 * TOTAL


def test_duckdb_reads_through_cuts(cut, parquet, files):
    import duckdb

    offline = {"autoinstall_known_extensions": False}
    with cut(parquet, "t.parquet?signature=s") as url, duckdb.connect(config=offline) as database:
        database.register_filesystem(files)
        assert database.sql(f"select sum(n) from read_parquet('{url}')").fetchall() == [(TOTAL,)]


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


def test_only_a_missing_file_is_not_found(serve, files):
    missing = serve(lambda exchange: exchange.respond(404)).url
    with pytest.raises(FileNotFoundError):
        fsspec.open(f"resumable+{missing}").open()
    assert isinstance(files, ResumableFileSystem)
    assert (files.exists(missing), files.glob(missing)) == (False, [])
    with pytest.raises(resumable.HTTPStatusError):
        files.exists(serve(lambda exchange: exchange.respond(403)).url)
