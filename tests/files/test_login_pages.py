import hashlib

import pytest
import tenacity

from resumable import ContentTypeError, HTTPStatusError, RetriesExhaustedError
from resumable.integrations.fsspec import ResumableFileSystem
from tests.files.support import NEW, NEW_TAG, OLD, TAG, THIRD, in_turn, ranged, ranges_asked, whole


def page(kind="text/html", framing=None, status=200):
    def answer(exchange):
        exchange.start(status, {}, kind, framing or 6)
        exchange.send("Log in")

    return answer


@pytest.mark.parametrize(
    "login", [page(), page(framing="chunked"), page("application/json"), page(status=203)]
)
def test_login_page_on_a_reconnect_is_waited_out(serve, client, target, login):
    server = serve(in_turn(whole(cut=THIRD), login, login, ranged()))
    assert client.download(server.url, target).read_bytes() == OLD
    assert ranges_asked(server)[-1] == f"bytes={THIRD}-"
    with client.open_url(serve(in_turn(whole(cut=THIRD), login, ranged())).url) as file:
        assert file.read() == OLD


@pytest.mark.parametrize(
    ("headers", "digest", "notice"),
    [
        (TAG, None, lambda exchange: exchange.start(200, {}, None, 0)),
        (TAG, None, whole(b"", {})),
        (TAG, hashlib.sha256(OLD).hexdigest(), page("application/json")),
        ({}, None, page("application/json")),
    ],
    ids=["empty", "empty, of the file's type", "under a digest", "file with no validator"],
)
def test_notice_on_a_reconnect_costs_no_bytes(headers, digest, notice, serve, client, target):
    server = serve(in_turn(whole(OLD, headers, cut=THIRD), notice, ranged(OLD, headers)))
    assert client.download(server.url, target, sha256=digest).read_bytes() == OLD
    assert ranges_asked(server)[2] == (f"bytes={THIRD}-" if headers else None)


def test_partial_file_of_another_link_makes_no_notice_of_the_file(serve, client, target):
    server = serve(in_turn(whole(cut=THIRD), page(status=404), page("application/json")))
    with pytest.raises(HTTPStatusError):
        client.download(f"{server.url}/a", target)
    digest = hashlib.sha256(b"Log in").hexdigest()
    assert client.download(f"{server.url}/b", target, sha256=digest).read_bytes() == b"Log in"


def test_login_page_never_becomes_the_file_even_on_a_rerun(serve, client, target):
    server = serve(in_turn(whole(cut=THIRD), page()))
    target.write_bytes(b"the last good copy")
    retry = tenacity.Retrying(sleep=lambda seconds: None, stop=tenacity.stop_after_attempt(2))
    for _ in range(2):
        with pytest.raises(RetriesExhaustedError, match="in place of the file"):
            client.download(server.url, target, retry=retry)
    assert target.read_bytes() == b"the last good copy"


def test_new_edition_under_another_type_is_still_the_file(serve, client, target):
    def retyped(exchange):
        exchange.respond(200, NEW, NEW_TAG, "application/zip")

    server = serve(in_turn(whole(cut=THIRD), retyped))
    assert client.download(server.url, target).read_bytes() == NEW


@pytest.mark.parametrize(("headers", "framing"), [({}, len(OLD)), ({"ETag": 'W/"old"'}, "chunked")])
def test_same_file_under_another_type_is_not_a_login_page(serve, client, target, headers, framing):
    def retyped(exchange):
        exchange.start(200, headers, "application/zip", framing)
        exchange.send(OLD)

    server = serve(in_turn(whole(cut=THIRD), retyped))
    assert client.download(server.url, target).read_bytes() == OLD


def to_a_page(exchange):
    if exchange.path == "/login.html":
        return page()(exchange)
    return exchange.respond(302, "", {"Location": "/login.html"})


def test_first_request_that_is_sent_to_a_login_page_is_refused(serve, client, tmp_path):
    server, target = serve(to_a_page), tmp_path / "model.safetensors"
    target.write_bytes(b"the last good copy")
    with pytest.raises(ContentTypeError, match=r"redirected to a web page, .*/login\.html"):
        client.download(f"{server.url}/files/42", target)
    assert (target.read_bytes(), len(server.requests)) == (b"the last good copy", 2)
    with pytest.raises(ContentTypeError, match="web page"):
        client.open_url(f"{server.url}/table.csv")


@pytest.mark.parametrize(
    ("path", "name", "options"),
    [
        ("/a", "page.HTML", {}),
        ("/a", "page", {}),
        ("/a", "2401.12345", {}),
        ("/a.htm", "page.txt", {}),
        ("/login.html", "page.txt", {}),
        ("/a", "file.bin", {"sha256": hashlib.sha256(b"Log in").hexdigest()}),
    ],
)
def test_page_that_may_be_what_was_wanted_is_saved(path, name, options, serve, client, tmp_path):
    saved = client.download(serve(to_a_page).url + path, tmp_path / name, **options)
    assert saved.read_bytes() == b"Log in"


@pytest.mark.parametrize("name", ["model.safetensors.tmp", "3f9a"])
def test_name_in_the_url_counts_where_the_targets_says_nothing(name, serve, client, tmp_path):
    with pytest.raises(ContentTypeError, match="web page"):
        client.download(f"{serve(to_a_page).url}/model.safetensors", tmp_path / name)


def by_redirect(serve, handler):
    there = {"Location": f"{serve(handler).url}/login"}
    return serve(lambda exchange: exchange.respond(302, "", there)).url


@pytest.mark.parametrize(
    ("status", "headers"), [(203, {}), (206, TAG | {"Content-Range": "bytes 0-0/6"})]
)
def test_login_page_is_refused_under_any_status_of_success(status, headers, serve):
    url = by_redirect(serve, lambda e: e.respond(status, "L", headers, "text/html"))
    with pytest.raises(ContentTypeError, match="web page"):
        ResumableFileSystem().open(f"{url}/table.csv")


def test_attachment_is_no_page_whatever_its_type(serve, fetch):
    offered = {"Content-Disposition": 'Attachment; filename="table.csv"'}
    url = by_redirect(serve, lambda exchange: exchange.respond(200, OLD, offered, "text/html"))
    assert fetch(f"{url}/table.csv") == OLD
