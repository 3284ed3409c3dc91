"""Events from nginx with nchan, through a proxy that breaks."""

import itertools
import random
import threading

import pytest

import resumable
from resumable.testing import Cut, End, FlakyProxy, Reset


@pytest.mark.parametrize("live", [False, True])
def test_thousand_events_arrive_once_over_fifty_cuts(nginx, transport, live):
    dice, channel = random.Random(1), f"{type(transport).__name__}{live}"
    faults = [dice.choice([Cut, End, Reset])(body_bytes=dice.randint(50, 900)) for _ in range(50)]
    messages = [f"m{n} é日" for n in range(1000)]
    publisher = threading.Thread(
        target=lambda: [nginx.publish(channel, message) for message in [*messages, "[DONE]"]]
    )
    publisher.start()
    if not live:
        publisher.join()
    with FlakyProxy(f"{nginx.url}/sub/{channel}", faults) as proxy:
        stream = resumable.events(proxy.url, transport=transport, total_timeout=120)
        received = [event.data for event in stream]
    publisher.join()
    assert received == messages
    assert (len(proxy.faults), len(stream.recoveries)) == (50, 50)


def take(stream, count):
    with stream:
        return [event.data for event in itertools.islice(stream, count)]


def test_evicted_id_is_a_gap_that_nothing_shows(nginx):
    """nchan answers 200 with its oldest message, and its ids are timestamps, which jump anyway."""
    url = f"{nginx.url}/sub/evicted"
    for n in range(3):
        nginx.publish("evicted", f"m{n}", short=True)
    first = resumable.events(url, total_timeout=10)
    assert take(first, 3) == ["m0", "m1", "m2"]
    for n in range(3, 12):
        nginx.publish("evicted", f"m{n}", short=True)
    rest = resumable.events(url, resume_from=first.checkpoint(), total_timeout=10)
    assert take(rest, 5) == ["m7", "m8", "m9", "m10", "m11"]
