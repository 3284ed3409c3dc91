"""Files from nginx, through a proxy that cuts."""

import gzip
import hashlib
import os
import random
import time
import zipfile

import pytest

import resumable
from resumable.testing import Cut, FlakyProxy
from tests.real.support import servers

SIZE = 3_000_000
OLD, NEW = (random.Random(seed).randbytes(SIZE // 2).hex().encode() for seed in (1, 2))
THIRD = Cut(body_bytes=SIZE // 3)


@pytest.fixture
def publish(nginx, request):
    """Put the test's file on the server, dated `age` seconds ago, and return its name."""
    now = int(time.time())
    path = nginx.www / str(abs(hash(request.node.name)))

    def write(content, age=3600):
        draft = path.with_suffix(".new")
        draft.write_bytes(content)
        draft.chmod(0o644)
        os.utime(draft, (now - age, now - age))
        draft.replace(path)
        return path.name

    return write


def download(url, script, target, transport, on_fault=None, **options):
    """The file, and how each recovery went on."""
    recoveries = []
    with FlakyProxy(url, script, on_fault=on_fault) as proxy:
        resumable.download(
            proxy.url, target, transport=transport, on_recovery=recoveries.append, **options
        )
    return target.read_bytes(), [recovery.detail for recovery in recoveries]


@pytest.mark.parametrize("location", ["files", "gzip"])
def test_download_resumes_with_gzip_off_and_on(location, nginx, publish, tmp_path, transport):
    url = f"{nginx.url}/{location}/{publish(OLD)}"
    content, steps = download(url, [THIRD] * 2, tmp_path / "file", transport)
    assert content == OLD
    assert steps == ["bytes=998976-", "bytes=1997952-"]


def test_compressed_download_starts_over_and_is_decoded(nginx, publish, tmp_path, transport):
    url, headers = f"{nginx.url}/gzip/{publish(OLD)}", {"Accept-Encoding": "gzip"}
    result = download(url, [THIRD] * 2, tmp_path / "file", transport, headers=headers)
    assert result == (OLD, ["from the start"] * 2)


@pytest.mark.parametrize("location", ["files", "gzip"])
@pytest.mark.parametrize(
    ("before", "after"), [(3600, 60), (3600, 3600), (0, 0)], ids=["later", "time kept", "at once"]
)
def test_replaced_file_is_not_spliced(before, after, location, nginx, publish, tmp_path, transport):
    url = f"{nginx.url}/{location}/{publish(OLD, before)}"
    content, steps = download(
        url, [THIRD], tmp_path / "f", transport, lambda _: publish(NEW, after)
    )
    assert content == NEW
    assert steps[-1] == "from the start"


def test_empty_file(nginx, publish, tmp_path, transport):
    assert download(f"{nginx.url}/files/{publish(b'')}", [], tmp_path / "f", transport) == (b"", [])


def test_zipfile_seeks_through_cuts(nginx, publish, tmp_path, transport):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("old", OLD)
        archive.writestr("new", NEW)
    url = f"{nginx.url}/files/{publish((tmp_path / 'a.zip').read_bytes())}"
    with (
        FlakyProxy(url, [Cut(body_bytes=300_000)], repeat=True) as proxy,
        resumable.open_url(proxy.url, transport=transport) as file,
    ):
        assert zipfile.ZipFile(file).read("new") == NEW
        assert file.recoveries


@pytest.mark.parametrize("proof", ["length", "digest", "gzip", None])
def test_cut_that_nginx_turns_into_a_tidy_end(proof, serve, reverse_proxy, tmp_path):
    body = gzip.compress(OLD, 1) if proof == "gzip" else OLD

    def upstream(exchange):
        headers = {"Content-Encoding": "gzip"} if proof == "gzip" else {}
        exchange.start(200, headers, "text/csv", len(body) if proof == "length" else "close")
        exchange.send(body if exchange.number else body[:1000])

    url = reverse_proxy(int(serve(upstream).url.rpartition(":")[2])).url
    digest = hashlib.sha256(OLD).hexdigest() if proof == "digest" else None
    saved = resumable.download(url, tmp_path / "file", sha256=digest)
    assert saved.read_bytes() == (OLD if proof else OLD[:1000])


LARGE = random.Random(3).randbytes(20 * 1024 * 1024)


def put_large(server):
    (path := server.www / "large").write_bytes(LARGE)
    os.utime(path, (1e9, 1e9))


def test_server_that_allows_two_connections(tmp_path, transport):
    with servers.throttling_nginx(2) as server:
        put_large(server)
        saved = resumable.download(f"{server.url}/large", tmp_path / "file", transport=transport)
        assert "limiting connections" in server.log
    assert saved.read_bytes() == LARGE


def test_url_that_works_once(serve, tmp_path):
    def gate(exchange):
        status, headers = (410, {}) if exchange.number else (302, {"Location": store})
        exchange.respond(status, "", headers)

    with servers.throttling_nginx(8) as server:
        put_large(server)
        store, link, recoveries = f"{server.url}/large", serve(gate), []
        saved = resumable.download(link.url, tmp_path / "file", on_recovery=recoveries.append)
    assert (saved.read_bytes() == LARGE, recoveries) == (True, [])
    assert 2 <= len(link.requests) <= 3
