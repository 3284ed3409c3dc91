"""A function as the URL."""

import itertools

import pytest

import resumable
from resumable import HTTPStatusError, UsageError
from tests.files.support import OLD, THIRD, in_turn, ranged, ranges_asked


def signer(server):
    count = itertools.count()
    return lambda: f"{server.url}/file?sig=signature-{next(count)}"


def deny(status):
    return lambda exchange: exchange.respond(status, f"{exchange.query['sig']} has expired")


@pytest.mark.parametrize("status", [400, 401, 403, 410])
def test_each_connection_has_a_new_url_and_a_refusal_gets_one_more(status, serve, fetch):
    third = ranged(cut=THIRD)
    server = serve(in_turn(deny(status), third, deny(status), third, deny(status), third))
    assert fetch(signer(server), params={"v": 1}) == OLD
    assert [r.url.partition("?")[2] for r in server.requests] == [
        f"sig=signature-{n}&v=1" for n in range(6)
    ]
    assert ranges_asked(server) == [None] * 2 + ["bytes=10000-"] * 2 + ["bytes=20000-"] * 2


def test_second_refusal_in_a_row_is_final(serve, fetch):
    server = serve(in_turn(ranged(cut=THIRD), deny(403)))
    with pytest.raises(HTTPStatusError, match="403") as caught:
        fetch(signer(server))
    assert len(server.requests) == 3
    assert "signature-" not in str(caught.value)


def test_rerun_goes_on_with_a_new_function(serve, client, target):
    server = serve(in_turn(ranged(cut=THIRD), deny(404), ranged()))
    with pytest.raises(HTTPStatusError):
        client.download(signer(server), target)
    assert client.download(lambda: f"{server.url}/file?sig=new", target).read_bytes() == OLD
    assert ranges_asked(server)[2:] == [f"bytes={THIRD - 1024}-"]


def test_error_in_the_function_is_the_callers_own(serve, fetch):
    urls = [serve(ranged(cut=THIRD)).url]
    with pytest.raises(IndexError):
        fetch(urls.pop)


@pytest.mark.parametrize(
    ("url", "message"),
    [(None, "returned None"), ("http://a:b@127.0.0.1", "auth="), ("x", "scheme")],
)
def test_function_that_gives_no_usable_url_is_named(url, message, fetch):
    with pytest.raises(UsageError, match=message):
        fetch(lambda: url)


def test_replies_take_no_function():
    with pytest.raises(UsageError, match="Only download"):
        resumable.generate(lambda: "http://127.0.0.1", json={})
