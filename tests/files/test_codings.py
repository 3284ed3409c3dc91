"""Each `Content-Encoding`, for `download` and `open_url`, on both transports."""

import functools
import gzip
import hashlib
import io
import itertools
import random
import zlib

import brotli
import pytest
import tenacity
import urllib3.response

import resumable
from resumable import ContentTypeError, HTTPStatusError, RetriesExhaustedError, TransportError
from tests.files.support import OLD, TAG, THIRD, in_turn, ranged, ranges_asked, whole

PACK = {
    "gzip": gzip.compress,
    "br": functools.partial(brotli.compress, quality=1),
    "zstd": urllib3.response.zstd.compress,
}
SUFFIX = {"gzip": ".tar.gz", "br": ".br", "zstd": ".zst"}
PACKED = gzip.compress(OLD)


def label(coding):
    return {"Content-Encoding": coding, **TAG}


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        ("gzip,aws-chunked", gzip.compress(b"Hi")),
        ("aws-chunked, GZIP", gzip.compress(b"Hi")),
        ("gzip", gzip.compress(b"Hi") + b"\n"),
        ("x-gzip", gzip.compress(b"H") + bytes(500) + gzip.compress(b"i") + bytes(500)),
        ("deflate", bytes.fromhex("f3c80400")),
        ("br", brotli.compress(b"Hi")),
        ("zstd", PACK["zstd"](b"H") + PACK["zstd"](b"i")),
        ("deflate, br", brotli.compress(zlib.compress(b"Hi"))),
        ("aws-chunked", b"Hi"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_body_is_decoded(coding, body, serve, fetch):
    assert fetch(serve(whole(body, label(coding))).url + "/data.bin") == b"Hi"


@pytest.mark.parametrize(
    "body",
    [
        b"2\r\nHi\r\n0\r\nx-amz-checksum-crc32:AAAAAA==\r\n\r\n",
        b"2;chunk-signature=ab12\r\nHi\r\n0;chunk-signature=cd34\r\n\r\n",
    ],
    ids=["checksum", "signed"],
)
def test_framing_of_an_upload_is_never_the_file(body, serve, fetch):
    with pytest.raises(ContentTypeError, match="aws-chunked framing"):
        fetch(serve(whole(body, label("aws-chunked"))).url)


@pytest.mark.parametrize("body", [b"", PACKED + b"\0"], ids=["empty", "padded"])
def test_labelled_gz_that_is_empty_or_padded_is_kept(body, serve, fetch):
    assert fetch(serve(whole(body, label("gzip"))).url + "/data.gz") == body


@pytest.mark.parametrize(
    ("name", "stored"),
    [("blob", PACKED), ("a.gz", gzip.compress(PACKED))],
    ids=["no suffix", "two layers"],
)
def test_digest_of_the_bytes_as_stored_keeps_them(name, stored, serve, client, target):
    url = f"{serve(ranged(stored, label('gzip'))).url}/{name}"
    digest = hashlib.sha256(stored).hexdigest()
    assert client.download(url, target, sha256=digest).read_bytes() == stored
    with pytest.raises(resumable.DownloadError, match="The new bytes were discarded"):
        client.download(url, target, sha256="0" * 64)


def test_transport_that_knows_only_gzip_does_not_save_other_codings_raw(serve, target):
    class OnlyGzip(resumable.Urllib3Transport):
        def send(self, request, abort):
            response = super().send(request, abort)
            read = response.read
            response.read = lambda decode=True: read(False)
            return response

    url = serve(whole(brotli.compress(OLD), label("br"))).url
    assert resumable.download(url, target, transport=OnlyGzip()).read_bytes() == OLD


def test_plain_bytes_labelled_aws_chunked_stay_and_resume(serve, fetch):
    numbers = b"1\r\n2\r\n" * 3000 + b"0\r\n\r\n"
    server = serve(ranged(numbers, label("aws-chunked"), cut=THIRD))
    assert fetch(server.url) == numbers
    assert ranges_asked(server) == [None, "bytes=10000-"]


@pytest.mark.parametrize("coding", [*PACK, "gzip,aws-chunked"])
def test_compressed_file_under_its_own_label_resumes_by_range(coding, serve, fetch):
    kind = coding.partition(",")[0]
    # zstd gives nothing of a block until all of it has come, so the first frame is short.
    packed = PACK[kind](OLD) if kind == "br" else PACK[kind](OLD[:99]) + PACK[kind](OLD[99:])
    server = serve(ranged(packed, label(coding), cut=THIRD + 100))
    assert fetch(f"{server.url}/data{SUFFIX[kind]}") == packed
    assert ranges_asked(server) == [None, "bytes=10100-", "bytes=20200-"]


def test_rerun_of_a_labelled_gz_goes_on(serve, client, tmp_path):
    def gone(exchange):
        exchange.respond(404)

    server = serve(
        in_turn(whole(PACKED, label("gzip"), cut=THIRD), gone, ranged(PACKED, label("gzip")))
    )
    with pytest.raises(HTTPStatusError, match="a rerun goes on"):
        client.download(server.url, tmp_path / "data.tar.GZ")
    assert client.download(server.url, tmp_path / "data.tar.GZ").read_bytes() == PACKED
    assert ranges_asked(server)[2:] == [f"bytes={THIRD - 1024}-"]


@pytest.mark.parametrize("layers", [1, 2])
def test_seeking_in_a_labelled_gz_counts_the_files_own_bytes(layers, serve, client):
    packed = gzip.compress(random.Random(5).randbytes(500_000), 1)
    server = serve(ranged(packed if layers == 1 else gzip.compress(packed, 1), label("gzip")))
    with client.open_url(f"{server.url}/data.gz") as file:
        assert file.seek(-9, io.SEEK_END) == len(packed) - 9
        assert file.read() == packed[-9:]
    assert (ranges_asked(server)[-1] is not None) == (layers == 1)


@pytest.mark.parametrize(("first", "second"), [(TAG, label("gzip")), (label("gzip"), TAG)])
def test_slice_under_another_label_is_not_joined(first, second, serve, fetch):
    other = ranged(bytes(len(PACKED)), second)
    server = serve(in_turn(whole(PACKED, first, cut=THIRD), other, whole(PACKED, first)))
    assert fetch(f"{server.url}/data.gz") == PACKED


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_compressed_file_keeps_one_layer(coding, layers, serve, fetch):
    packed = PACK[coding](OLD)
    body = packed if layers == 1 else PACK[coding](packed)
    server = serve(in_turn(whole(body[:THIRD], label(coding)), whole(body, label(coding))))
    assert fetch(f"{server.url}/data{SUFFIX[coding]}?v=1") == packed


@pytest.mark.parametrize("framing", [None, "chunked"])
@pytest.mark.parametrize("kept", [False, True], ids=["decoded", "kept"])
@pytest.mark.parametrize("coding", PACK)
def test_unfinished_stream_is_never_a_whole_file(coding, kept, framing, serve, fetch):
    server = serve(ranged(PACK[coding](OLD)[:-1], label(coding), framing=framing))
    retry = tenacity.Retrying(stop=tenacity.stop_after_attempt(3), sleep=lambda seconds: None)
    for _ in ("first run", "rerun"):
        with pytest.raises(RetriesExhaustedError):
            fetch(f"{server.url}/data{SUFFIX[coding] if kept else ''}", retry=retry)


@pytest.mark.parametrize("coding", ["br", "zstd"])
def test_corrupt_stream_is_final(coding, serve, fetch):
    with pytest.raises(TransportError, match="corrupt"):
        fetch(serve(whole(PACK[coding](OLD) + b"more than it should have", label(coding))).url)


@pytest.mark.parametrize("coding", ["br", "zstd"])
def test_bomb_is_decoded_in_small_pieces(coding, serve, client, target):
    counts = [0]
    server = serve(whole(PACK[coding](bytes(3_000_000)), label(coding)))
    client.download(server.url, target, progress=lambda done, total: counts.append(done))
    assert target.read_bytes() == bytes(3_000_000)
    assert max(b - a for a, b in itertools.pairwise(counts)) < 500_000


def test_missing_decoder_is_named_unless_the_name_has_the_coding(serve, fetch, monkeypatch):
    monkeypatch.delattr(urllib3.response, "BrotliDecoder")
    server = serve(whole(OLD, label("br")))
    with pytest.raises(ContentTypeError, match=r"as br.*urllib3\[brotli\].*ends in \.br"):
        fetch(server.url)
    assert fetch(f"{server.url}/page.br") == OLD
