"""The `events` and `check` commands, on change feeds."""

import pytest

from tests.core.support import script, stall
from tests.events.support import PODS, STOP, breaks, change, closes, cluster, ndjson, ntfy, queries

FROM_5 = f"{PODS}&resourceVersion=5"


def test_url_chooses_the_feed(cli, serve):
    result = cli("events", serve(cluster).url + PODS)
    assert (result.status, len(result.out.splitlines())) == (0, 3)


def test_feed_by_name(cli, serve):
    server = serve(script(breaks(ntfy("open", 1), ntfy("message", 2, "m1")), STOP))
    assert cli("events", server.url, "--feed", "ntfy").out == ndjson(ntfy("message", 2, "m1"))


@pytest.mark.parametrize("flags, status", [([], 5), (["--allow-gaps"], 0)])
def test_cursor(cli, serve, flags, status):
    server = serve(script(breaks({"n": 5}, {"n": 6}, {"n": 7}), closes({"n": 9})))
    result = cli("events", server.url, "--framing", "ndjson", "--cursor", "n=after", *flags)
    assert (result.status, queries(server, "after")) == (status, [None, "7"])
    assert ("pass --allow-gaps" in result.err) == bool(status)


@pytest.mark.parametrize(
    "again, status",
    [(range(7, 12), 0), (range(5, 12), 1), ([7, 9, 10, 11], 1), ([], 2)],
)
def test_check_compares_what_follows_a_position(cli, serve, again, status):
    server = serve(script(closes(*map(change, range(6, 12))), closes(*map(change, again)), STOP))
    result = cli("check", server.url + FROM_5)
    assert result.status == status, result.out
    assert queries(server, "resourceVersion")[:2] == ["5", "6"]


def test_check_cannot_tell_of_a_quiet_watch(cli, serve):
    assert cli("check", serve(script(stall())).url + FROM_5, "--wait", "0.1").status == 2


def test_check_does_not_take_an_unknown_watch_for_a_file(cli, serve):
    def watch(exchange):
        exchange.start(content_type="application/json")
        exchange.send(ndjson(change(6)))
        exchange.stall()

    result = cli("check", serve(watch).url, "--wait", "0.2")
    assert (result.status, "--feed" in result.out) == (2, True)


@pytest.mark.parametrize("again, status", [([7, 20], 0), ([20], 5)])
def test_inclusive_cursor(cli, serve, again, status):
    first, second = ([{}, *({"Index": n} for n in indexes)] for indexes in ([5, 6, 7], again))
    url = serve(script(breaks(*first), closes(*second))).url
    result = cli("events", url, "--framing", "ndjson", "--cursor", "Index=index", "--inclusive")
    assert (result.status, result.out.count("Index")) == (status, 3 if status else 4)
