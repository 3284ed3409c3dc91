"""A live feed has one event a read, and the reader learns the position only now and then."""

import pytest

import resumable
from resumable._core.stream import SPAN_BYTES
from tests.core.support import END, InLines, cut, sse, strings, tidy
from tests.dialects.support import NO_WAIT


def live(server, **options):
    return resumable.events(server.url, transport=InLines(), retry=NO_WAIT, **options)


@pytest.mark.parametrize("ending", [cut, tidy])
@pytest.mark.parametrize("last", [3, SPAN_BYTES // 8])
def test_position_is_exact_after_each_event_and_at_a_cut(serve, ending, last):
    steps = ending(sse(*range(1, last + 1))), tidy(sse(last + 1) + END)
    server = serve(lambda exchange: steps[exchange.number](exchange))
    stream = live(server)
    seen = [(e.data, stream.last_id, stream.checkpoint()["position"]) for e in stream]
    assert seen == [(str(n), str(n), n) for n in range(1, last + 2)]
    assert server.requests[1].headers["Last-Event-ID"] == str(last)
    assert stream.finished


def test_error_that_needs_no_reconnect_has_the_position(serve):
    server = serve(cut(sse(1, 2, 3)))
    stream, seen = live(server, expired=lambda event: event.id == "3"), []
    with pytest.raises(resumable.ExpiredError) as caught:
        seen.extend(event.data for event in stream)
    assert (seen, caught.value.checkpoint["position"]) == (strings(1, 2), 2)


def test_two_iterators_share_a_long_feed_that_is_not_kept(serve):
    numbers = range(1, SPAN_BYTES // 2)
    stream = live(serve(tidy(sse(*numbers) + END)))
    iterators = iter(stream), iter(stream)
    assert [next(iterators[n % 2]).data for n in numbers] == strings(*numbers)
    assert len(stream._span.items) < len(numbers) // 2
    stream.close()


def test_feed_is_finished_once_the_event_before_its_marker_is_taken(serve):
    with resumable.events(serve(tidy(sse(1) + END)).url) as stream:
        assert (next(stream).data, stream.finished) == ("1", True)
