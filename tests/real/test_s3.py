"""Files from an S3 server, through a proxy that cuts, by presigned URLs that expire on the way."""

import gzip
import hashlib
import random
import time

import boto3
import pytest
from botocore.config import Config

import resumable
from resumable.testing import Cut, FlakyProxy
from tests.real.support import servers

CONTENT = random.Random(1).randbytes(3_000_000)
PACKED = gzip.compress(CONTENT, 1)
THIRDS = [Cut(body_bytes=1_000_000)] * 2
LIFE = 2
"""The seconds for which a URL is valid."""


@pytest.fixture(scope="module")
def store():
    with servers.seaweedfs() as server:
        s3 = boto3.client(
            "s3",
            endpoint_url=server.url,
            aws_access_key_id=servers.S3_KEY,
            aws_secret_access_key=servers.S3_SECRET,
            region_name="us-east-1",
            config=Config(signature_version="s3v4", s3={"addressing_style": "path"}, proxies={}),
        )
        s3.create_bucket(Bucket="files")
        s3.put_object(Bucket="files", Key="data.bin", Body=CONTENT)
        s3.put_object(Bucket="files", Key="data.tar.gz", Body=PACKED, ContentEncoding="gzip")
        yield server, s3


@pytest.fixture
def cut(store):
    """`cut(key)` signs a URL of a proxy. At its first cut, the URLs so far expire."""
    server, s3 = store
    cuts = []

    def outlast_the_url(fault):
        cuts.append(fault)
        time.sleep(LIFE + 1.1 if len(cuts) == 1 else 0)

    with FlakyProxy(server.url, THIRDS, on_fault=outlast_the_url) as proxy:

        def sign(key="data.bin"):
            signed = s3.generate_presigned_url("get_object", {"Bucket": "files", "Key": key}, LIFE)
            return signed.replace(server.url, proxy.url)

        yield sign


def test_fixed_url_expires_and_a_rerun_goes_on(cut, tmp_path):
    target, counts = tmp_path / "file", []
    with pytest.raises(resumable.HTTPStatusError, match=r"403.*expired"):
        resumable.download(cut(), target)
    resumable.download(cut(), target, progress=lambda done, total: counts.append(done))
    assert (target.read_bytes(), min(counts)) == (CONTENT, 1_000_000)


@pytest.mark.parametrize("key", ["data.bin", "data.tar.gz"])
def test_download_outlives_its_urls(key, cut, tmp_path, transport):
    content, recoveries = CONTENT if key == "data.bin" else PACKED, []
    saved = resumable.download(
        lambda: cut(key),
        tmp_path / "file",
        sha256=hashlib.sha256(content).hexdigest(),
        transport=transport,
        on_recovery=recoveries.append,
    )
    assert saved.read_bytes() == content
    assert [recovery.detail for recovery in recoveries] == ["bytes=1000000-", "bytes=2000000-"]


def test_expired_url_from_a_cache_gets_one_more_try_from_the_same_byte(cut, transport):
    cached = [cut()] * 2
    with resumable.open_url(lambda: cached.pop() if cached else cut(), transport=transport) as file:
        assert file.read() == CONTENT
    refusal = file.recoveries[1]
    assert (refusal.cause.status_code, refusal.detail) == (403, "bytes=1000000-")


@pytest.mark.parametrize("renewed", [False, True], ids=["fixed URL", "function"])
def test_several_connections_outlive_their_urls(renewed, store, reverse_proxy, tmp_path):
    server, s3 = store
    content, statuses = random.Random(2).randbytes(48 * 1024 * 1024), []
    s3.put_object(Bucket="files", Key="large.bin", Body=content)
    slow = reverse_proxy(server.port, "proxy_http_version 1.1; limit_rate 1m;")

    def sign():
        names = {"Bucket": "files", "Key": "large.bin"}
        return s3.generate_presigned_url("get_object", names, 3).replace(server.url, slow.url)

    class Noting(resumable.Urllib3Transport):
        def send(self, request, abort):
            statuses.append((response := super().send(request, abort)).status)
            return response

    first = sign()
    url = sign if renewed else first
    saved = resumable.download(url, tmp_path / "file", transport=Noting())
    assert (saved.read_bytes() == content, statuses.count(206) >= 2) == (True, True)
    with pytest.raises(resumable.HTTPStatusError, match="expired"):
        resumable.open_url(first)
