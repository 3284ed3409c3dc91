"""The rules that every transport shares: origins, compression and aborts."""

import gzip
import io
import queue
import zlib

import pytest

from resumable.errors import TransportError
from resumable.transports._compression import inflate
from resumable.transports._redirects import confine
from resumable.transports._sockets import open_unless_aborted
from resumable.transports.base import Abort
from resumable.wire.messages import Headers, Request

HOME = "http://a.test/start"
TEXT = b"data: one\n\n" * 50_000


def keyed(url):
    return Request("GET", url, Headers({"X-Key": "k", "Accept": "*/*"}), auth=print)


@pytest.mark.parametrize("url", ["http://A.test:80/next", "https://a.test/next"])
def test_credentials_stay_at_the_origin_and_its_https_upgrade(url):
    request = keyed(url)
    assert confine(request, HOME) is request


@pytest.mark.parametrize(
    "url, home",
    [
        ("http://b.test/", HOME),
        ("https://a.test:8443/", HOME),
        ("http://a.test:port/", HOME),
        (HOME, "https://a.test/"),
    ],
)
def test_credentials_go_to_no_other_origin(url, home):
    sent = confine(keyed(url), home)
    assert (sent.url, list(sent.headers), sent.auth, sent.foreign) == (url, ["Accept"], None, True)


@pytest.mark.parametrize(
    "coding, body",
    [
        ("x-gzip", gzip.compress(TEXT[:9]) + gzip.compress(TEXT[9:])),
        ("deflate", zlib.compress(TEXT)),
        ("deflate", zlib.compress(TEXT)[2:-4]),
    ],
    ids=["two members", "zlib", "bare deflate"],
)
def test_compressed_body_is_decoded_whole_or_is_a_cut(coding, body):
    for pieces in ([body], [bytes([byte]) for byte in body]):
        assert b"".join(inflate(pieces, coding)) == TEXT
    with pytest.raises(TransportError, match="middle"):
        list(inflate([body[:-2]], coding))


def test_queue_that_gevent_patches_in_after_our_import_is_used(monkeypatch):
    patched = [queue.Queue()]
    monkeypatch.setattr(queue, "SimpleQueue", patched.pop)
    assert open_unless_aborted(lambda: io.BytesIO(b"x"), Abort()).read() == b"x"
    assert not patched
