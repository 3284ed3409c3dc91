"""What a program that has not set up logging prints. pytest sets it up, so each is a process."""

import subprocess
import sys

from tests.server.support import ROOT

FAILING_PRODUCER = """
import sys
from resumable.server import Incoming, Relay, Source

def produce():
    yield "a"
    raise RuntimeError("The key is wrong.")

def close():
    raise OSError("It would not close.")

request = Incoming("POST", "/", {})
list(Relay("memory://").respond(request, lambda: Source(produce(), close=close), owner=None).body)
sys.stdin.read()
"""
JOINED_REPLY = """
import resumable
from resumable.testing import Cut, FakeModel, FlakyProxy, no_wait

with FakeModel() as model, FlakyProxy(model.url, [Cut(events=9)]) as proxy:
    body = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
    reply = resumable.generate(proxy.url + "/v1/chat/completions", json=body, retry=no_wait())
    assert "".join(reply) and reply.spliced
"""


def test_errors_that_no_caller_can_catch_are_printed():
    command = [sys.executable, "-c", FAILING_PRODUCER]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as program:
        assert "OSError: It would not close.\n" in program.stderr
        assert "RuntimeError: The key is wrong.\n" in program.stderr


def test_a_recovery_prints_nothing():
    program = subprocess.run([sys.executable, "-c", JOINED_REPLY], cwd=ROOT, capture_output=True)
    assert (program.returncode, program.stderr) == (0, b"")
