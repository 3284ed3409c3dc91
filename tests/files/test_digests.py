"""`checksum=`, the server's own digests, and `if_changed=`."""

import base64
import gzip
import hashlib
import os
import shutil

import pytest

import resumable
from resumable import DownloadError, UsageError
from tests.files.support import (
    MONDAY,
    NEW,
    OLD,
    SIZE,
    TAG,
    THIRD,
    TUESDAY,
    in_turn,
    names,
    ranged,
    ranges_asked,
    whole,
)

MD5, SHA256 = hashlib.md5(OLD).hexdigest(), hashlib.sha256(OLD).hexdigest()
WRONG = OLD[:-1] + b"?"
MONDAY_TIME = 1767607200


def b64(algorithm):
    return base64.b64encode(hashlib.new(algorithm, OLD).digest()).decode()


def gone(exchange):
    exchange.respond(403)


@pytest.mark.parametrize(
    "typed",
    [
        f"md5:{MD5}",
        f" MD5={MD5.upper()}\n",
        f"md5:{MD5}  file.bin",
        f"sha-256={SHA256}",
        f"SHA-256:\t{SHA256}",
        f"SHA 256  :  {SHA256}",
        f"MD5 (file.bin) = {MD5}",
        f"SHA2-256(file.bin)= {SHA256}",
        f"SHA3-256:{hashlib.sha3_256(OLD).hexdigest()}",
        f"blake2b:{hashlib.blake2b(OLD).hexdigest()}",
    ],
)
def test_checksum_as_people_type_it(typed, serve, target):
    server = serve(in_turn(whole(WRONG), whole()))
    with pytest.raises(DownloadError, match="The new bytes were discarded"):
        resumable.download(server.url, target, checksum=typed)
    for _ in range(2):
        assert resumable.download(server.url, target, checksum=typed).read_bytes() == OLD
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checksum": MD5}, "NAME:HEX"),
        ({"checksum": 5}, "NAME:HEX"),
        ({"checksum": f"md5:{SHA256}"}, "32 hexadecimal"),
        ({"checksum": f"shake_128:{MD5}"}, "one of .*md5"),
        ({"checksum": f"md5:{MD5}", "sha256": SHA256}, "not both"),
        ({"connections": 0}, "1 or more"),
        ({"if_changed": "no"}, "True or False"),
    ],
)
def test_option_that_cannot_work_is_named(options, message, serve, target):
    with pytest.raises(UsageError, match=message):
        resumable.download(serve(whole()).url, target, **options)


@pytest.mark.parametrize(
    "sent",
    [
        {"Repr-Digest": f"crc32c=:AAAAAA==:, sha-512=:{b64('sha512')}:"},
        {"Digest": f"SHA={b64('sha1')}"},
        {"Content-MD5": b64("md5")},
        {"x-goog-hash": f"crc32c=AAAAAA==, md5={b64('md5')}"},
        {"x-amz-checksum-sha256": b64("sha256"), "x-amz-checksum-type": "FULL_OBJECT"},
    ],
    ids=lambda sent: next(iter(sent)),
)
def test_servers_digest_is_verified(sent, serve, target):
    assert resumable.download(serve(whole(OLD, sent)).url, target).read_bytes() == OLD
    url = serve(whole(WRONG, sent)).url
    with pytest.raises(DownloadError, match=f"{next(iter(sent))}.*pass checksum=False"):
        resumable.download(url, target)
    assert (target.read_bytes(), names(target.parent)) == (OLD, ["file.bin"])
    assert resumable.download(url, target, checksum=False).read_bytes() == WRONG
    own = hashlib.sha256(WRONG).hexdigest()
    assert resumable.download(url, target.with_name("own"), sha256=own).read_bytes() == WRONG


@pytest.mark.parametrize(
    "sent",
    [
        {"ETag": f'"{MD5}"'},
        {"Content-MD5": MD5},
        {"Digest": "md5=?, sha-256="},
        {"x-amz-checksum-sha256": f"{b64('sha256')}-3"},
        {"x-amz-checksum-sha256": b64("sha256"), "x-amz-checksum-type": "COMPOSITE"},
        {"x-goog-hash": f"md5={b64('md5')}", "x-goog-stored-content-encoding": "gzip"},
        {"Content-MD5": b64("md5"), "Content-Encoding": "gzip"},
    ],
)
def test_what_may_not_be_the_files_digest_is_ignored(sent, serve, target):
    body = gzip.compress(NEW) if "Content-Encoding" in sent else NEW
    assert resumable.download(serve(whole(body, sent)).url, target).read_bytes() == NEW


def test_digest_on_the_hubs_redirect_is_verified(serve, target):
    def hub(content, linked):
        headers = {"Location": serve(whole(content)).url, "X-Linked-ETag": f'"{linked}"'}
        return serve(lambda exchange: exchange.respond(302, "", headers)).url

    assert resumable.download(hub(OLD, SHA256), target).read_bytes() == OLD
    with pytest.raises(DownloadError, match="X-Linked-ETag"):
        resumable.download(hub(WRONG, SHA256), target)
    assert resumable.download(hub(NEW, SHA256[:40]), target).read_bytes() == NEW


def test_servers_digest_outlasts_a_run_and_is_no_validator(serve, client, target):
    sent = {"Content-MD5": b64("md5")}
    server = serve(in_turn(whole(OLD, TAG | sent, cut=THIRD), gone, ranged(WRONG), whole()))
    with pytest.raises(resumable.HTTPStatusError):
        client.download(server.url, target)
    assert client.download(server.url, target).read_bytes() == OLD
    server = serve(in_turn(whole(OLD, sent, cut=THIRD), whole(OLD, sent)))
    client.download(server.url, target)
    assert ranges_asked(server) == [None, None]


@pytest.mark.parametrize("content", [OLD, NEW], ids=["same digest", "another digest"])
def test_rerun_under_a_fresh_link_goes_on_under_the_same_digest(content, serve, client, target):
    server = serve(in_turn(whole(cut=THIRD), gone, ranged(content)))
    with pytest.raises(resumable.HTTPStatusError, match="goes on from there"):
        client.download(f"{server.url}/v?id=7&ei=a&sig=1", target, sha256=SHA256)
    digest = hashlib.sha256(content).hexdigest()
    client.download(f"{server.url}/v?id=7&ei=b&sig=2", target, sha256=digest)
    assert target.read_bytes() == content
    assert ranges_asked(server)[2:] == [f"bytes={THIRD - 1024}-" if content == OLD else None]


def test_file_with_no_validator_that_is_always_cut_names_the_digest(serve, client, target):
    with pytest.raises(resumable.RetriesExhaustedError, match="pass sha256=DIGEST"):
        client.download(serve(ranged(OLD, {}, cut=THIRD)).url, target)


def test_if_changed_reads_only_the_headers_of_the_same_file(serve, client, target):
    dated = TAG | {"Last-Modified": MONDAY}

    def only_headers(exchange):
        exchange.start(200, dated, None, SIZE)
        exchange.stall()

    url = serve(in_turn(whole(OLD, dated, cut=THIRD), ranged(), only_headers)).url
    for _ in range(2):
        assert client.download(url, target, if_changed=True).read_bytes() == OLD
        assert (target.stat().st_mtime, names(target.parent)) == (MONDAY_TIME, ["file.bin"])


@pytest.mark.parametrize(
    ("handler", "options"),
    [
        (whole(NEW, {"Last-Modified": TUESDAY}), {}),
        (whole(NEW + b"!", {"Last-Modified": MONDAY}), {}),
        (whole(NEW, {}), {}),
        (whole(NEW, {"Last-Modified": MONDAY}, framing="chunked"), {}),
        (whole(NEW, {"Last-Modified": MONDAY, "Date": MONDAY}), {}),
        (whole(NEW, {"Last-Modified": MONDAY}), {"sha256": hashlib.sha256(NEW).hexdigest()}),
    ],
    ids=["time", "size", "no time", "no size", "still that second", "digest"],
)
def test_if_changed_fetches_what_may_differ(handler, options, serve, target):
    target.write_bytes(OLD)
    os.utime(target, (MONDAY_TIME, MONDAY_TIME))
    resumable.download(serve(handler).url, target, if_changed=True, **options)
    assert target.read_bytes()[:SIZE] == NEW


def test_file_that_cannot_fit_is_refused_before_it_is_fetched(serve, target):
    def too_large(exchange):
        exchange.start(200, TAG, None, 2 * shutil.disk_usage(target.parent).total)
        exchange.stall()

    with pytest.raises(DownloadError, match="the disk has room for"):
        resumable.download(serve(too_large).url, target)
    assert names(target.parent) == []
