"""The adapter on feeds that a server replays, runs anew, or ends tidily in the wrong place."""

import itertools

import pytest
import requests

import resumable
from resumable.integrations.requests import Adapter
from tests.core.support import script, sent, tidy
from tests.dialects.support import NO_WAIT

DONE = "data: [DONE]\n\n"


def session(**options):
    session = requests.Session()
    session.mount("http://", Adapter(retry=NO_WAIT, **options))
    return session


def blocks(*numbers, spelling='id: {0}\ndata: {{"n": {0}}}\n\n'):
    return "".join(map(spelling.format, numbers))


@pytest.mark.parametrize(
    "spelling", ['id: {0}\ndata: {{"n": {0}}}\n\n', "data: {0}\ndata: more\nid: {0}\n\n"]
)
@pytest.mark.parametrize("replay", [(1, 2, 3), (3,)])
def test_tidy_close_anywhere_in_a_replay_repeats_nothing(serve, spelling, replay):
    first, again, whole = (blocks(*n, spelling=spelling) for n in [(1, 2, 3), replay, range(1, 6)])
    steps = []
    server, ours = serve(lambda exchange: steps.pop(0)(exchange)), session()
    for place in range(len(again) + 1):
        steps[:] = script(first), tidy(again[:place]), tidy(whole + DONE)
        assert ours.get(server.url).text == whole + DONE, again[:place]


def test_last_event_with_no_blank_line_follows_a_replay(serve):
    body = blocks(1, 2)[:-1]
    assert session().get(serve(script(blocks(1), tidy(body))).url).text == body


@pytest.mark.parametrize("count", [1, 3])
def test_finite_feed_whose_jobs_share_a_counter_ends(serve, count):
    ids = itertools.count(1)
    server = serve(lambda exchange: tidy(blocks(*itertools.islice(ids, count)))(exchange))
    assert session(total_timeout=5).get(server.url).text == blocks(*range(1, count + 1))
    assert len(server.requests) == 2


def test_more_is_asked_for_from_one_id_earlier(serve):
    server = serve(script(tidy(blocks(1, 2, 3)), tidy(blocks(3, 4) + DONE)))
    assert session().get(server.url).text == blocks(1, 2, 3, 4) + DONE
    assert sent(server) == [None, "2"]


@pytest.mark.parametrize("ids", ["1234", "kcxa"])
def test_feed_that_sends_one_event_a_response_goes_on(serve, ids):
    def answer(exchange):
        after = ids.find(exchange.request.headers.get("Last-Event-ID", "?"))
        tidy(blocks(*ids[after + 1 : after + 2]))(exchange)

    assert session().get(serve(answer).url).text == blocks(*ids)


def test_feed_under_a_cursor_goes_on_after_a_tidy_close(serve):
    def answer(exchange):
        after = int(exchange.query.get("after", 0))
        tidy(blocks(*range(after + 1, min(after + 4, 7)), spelling=spelling))(exchange)

    spelling, strategy = 'data: {{"n": {0}}}\n\n', resumable.Cursor(position="n", query="after")
    text = session(strategy=strategy).get(serve(answer).url).text
    assert text == blocks(*range(1, 7), spelling=spelling)
