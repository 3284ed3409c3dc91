"""With its defaults, nginx holds small events until the response ends, unless it is told not to."""

from urllib.parse import urlsplit

import pytest

import resumable
from tests.server.support import serve_views


@pytest.mark.parametrize("framework", ["flask", "django"])
def test_events_of_an_unfinished_stream_pass_through(reverse_proxy, tmp_path, framework):
    order = {"runs": str(tmp_path / "runs"), "count": 1, "hang": True}
    with serve_views(tmp_path, "memory://", "--threads=2") as url:
        proxy = reverse_proxy(urlsplit(url).port)
        with resumable.events(f"{proxy.url}/{framework}/count", json=order) as stream:
            assert next(iter(stream)).data == "0 é\n"
