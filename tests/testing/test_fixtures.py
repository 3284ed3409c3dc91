import os
import subprocess
import sys
from importlib.metadata import entry_points

import pytest
import tenacity

import resumable
from resumable.testing import Cut, FeedServer, FlakyProxy, no_wait

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
OTHER_PROJECT = """
import sys, threading, pytest, urllib.request

def test_nothing_is_imported_until_it_is_needed():
    assert "pytest_resumable" in sys.modules
    assert not {"resumable", "requests", "urllib3", "tenacity"} & set(sys.modules)

ports = []

def test_servers_are_reached_whatever_the_proxy(resumable_fake_model, resumable_flaky_proxy):
    proxy = resumable_flaky_proxy(resumable_fake_model.url)
    ports.extend([proxy.port, resumable_fake_model.port])
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(proxy.url)

def test_servers_end_with_their_test():
    assert len(ports) == 2
    assert not [t for t in threading.enumerate() if "127.0.0.1" in t.name]
"""


def test_fixtures_recover_a_reply(resumable_fake_model, resumable_flaky_proxy, resumable_no_wait):
    resumable_fake_model.text = "One two three four five six seven eight nine ten."
    url = f"{resumable_fake_model.url}/v1/chat/completions"
    proxy = resumable_flaky_proxy(url, [Cut(events=7)])
    reply = resumable.generate(proxy.url, json=BODY, retry=resumable_no_wait)
    assert "".join(reply) == resumable_fake_model.text
    assert len(proxy.faults) == len(reply.recoveries) == 1


def test_plugin_in_another_project(tmp_path, serve):
    [plugin] = entry_points(group="pytest11", name="resumable")
    proxy = serve(lambda exchange: exchange.respond(403))
    (tmp_path / "test_other.py").write_text(OTHER_PROJECT)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", plugin.value],
        cwd=tmp_path,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "http_proxy": proxy.url},
        capture_output=True,
        text=True,
    )
    assert "3 passed" in done.stdout, done.stdout + done.stderr


def test_no_wait_gives_up_where_the_default_would():
    waits = []
    script = [Cut(events=1), *[Cut(bytes=0)] * 100]
    with (
        FeedServer() as feed,
        FlakyProxy(feed.url, script) as proxy,
        pytest.raises(resumable.RetriesExhaustedError),
    ):
        list(resumable.events(proxy.url, retry=no_wait(waits)))
    assert 100 < sum(waits) <= 120


def test_no_wait_takes_the_rest_of_a_policy(serve):
    server = serve(lambda exchange: exchange.respond(503))
    with pytest.raises(resumable.RetriesExhaustedError):
        list(resumable.events(server.url, retry=no_wait(stop=tenacity.stop_after_attempt(7))))
    assert len(server.requests) == 7
