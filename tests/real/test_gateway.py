"""A sampled model behind the gateway, behind nginx, read over a connection that keeps breaking."""

import subprocess
import sys
from urllib.parse import urlsplit

import openai
import pytest

import resumable
from resumable.integrations.sdk import http_client
from resumable.testing import Cut, FlakyProxy
from tests.server.support import running

BODY = {
    "model": "smol",
    "messages": [{"role": "user", "content": "Tell a long story about a lighthouse keeper."}],
    "temperature": 0.8,
    "seed": 7,
    "max_tokens": 60,
}


def by_generate(base):
    reply = resumable.generate(f"{base}/v1/chat/completions", json=BODY)
    text = "".join(reply)
    assert not reply.spliced
    return text


def by_drop_in(base):
    with openai.OpenAI(base_url=f"{base}/v1", api_key="k", http_client=http_client()) as client:
        chunks = list(client.chat.completions.create(**BODY, stream=True))
    assert len({chunk.id for chunk in chunks}) == 1
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


@pytest.mark.parametrize("read", [by_generate, by_drop_in])
def test_ten_cuts_cost_one_upstream_request(ollama, reverse_proxy, read):
    by_generate(ollama.url)  # A cold prompt cache rounds differently from a warm one.
    uncut = by_generate(ollama.url)
    with FlakyProxy(ollama.url) as counted:
        command = [sys.executable, "-m", "resumable", "gateway", "--port=0"]
        with running([*command, "--upstream", counted.url], stdout=subprocess.PIPE) as gateway:
            nginx = reverse_proxy(urlsplit(gateway.stdout.readline().decode().strip()).port)
            with FlakyProxy(nginx.url, [Cut(events=3)] * 10) as flaky:
                assert read(flaky.url) == uncut
    assert (len(flaky.faults), len(counted.requests)) == (10, 1)
