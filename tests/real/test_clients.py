"""The client suite, in an environment that has every SDK and framework of the manual's table."""

import os
import subprocess
from pathlib import Path

from resumable.testing import Cut, FlakyProxy
from tests.real.support.process import installed
from tests.real.support.servers import MODEL

OLLAMA_SDK = """
import sys, httpx, ollama
from resumable.integrations.sdk import http_transport

client = ollama.Client(sys.argv[1], transport=http_transport(httpx))
ask = [{"role": "user", "content": "Write a paragraph about the sea."}]
options = {"temperature": 0, "num_predict": 30}
for part in client.chat(sys.argv[2], ask, stream=True, options=options):
    print(part.message.content, end="")
"""


def run(*arguments):
    command, env = [installed("clients/bin/python"), *arguments], os.environ | {"EVERY_CLIENT": "1"}
    root = Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_every_client_gets_one_whole_message():
    run("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/integrations/test_clients.py")


def test_ollamas_sdk_gets_the_uncut_text_from_a_real_ollama(ollama):
    with FlakyProxy(ollama.url, [Cut(events=8)]) as proxy:
        cut, whole = (run("-c", OLLAMA_SDK, proxy.url, MODEL) for _ in range(2))
    assert cut == whole and len(whole) > 50
    assert len(proxy.faults) == 1
