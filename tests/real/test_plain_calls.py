"""Plain calls behind a real proxy, and under frameworks that build their own clients."""

import time

import pytest

from tests.integrations.support import APIS, Api
from tests.real.support.servers import MODEL
from tests.real.test_clients import run

LONG_SECONDS = 4
ASK = [{"role": "user", "content": "Explain how TCP works."}]


def ask(api, tokens):
    """The text of a plain call for just so many tokens."""
    # A cached prompt changes the server's arithmetic, and so its words.
    exactly = {"temperature": 0, "ignore_eos": True, "cache_prompt": False}
    given = {"model": MODEL, "extra_body": exactly}
    if api.name == "openai_responses":
        return api.resource.create(input=ASK, max_output_tokens=tokens, **given).output_text
    answer = api.resource.create(messages=ASK, max_tokens=tokens, **given)
    return answer.content[0].text if api.name == "anthropic" else answer.choices[0].message.content


@pytest.fixture(scope="module")
def long_reply(llamacpp):
    """A number of tokens that takes this machine at least `LONG_SECONDS`."""
    for tokens in (100, 200, 400, 800, 1900):
        started = time.monotonic()
        ask(Api("openai_chat", llamacpp.url), tokens)
        if time.monotonic() - started >= LONG_SECONDS:
            return tokens
    pytest.skip("This machine fills the model's context too fast.")


@pytest.mark.parametrize("name", APIS)
def test_long_plain_call_outlives_nginxs_idle_limit(llamacpp, reverse_proxy, long_reply, name):
    tokens = long_reply
    proxy, replies = reverse_proxy(llamacpp.port, "proxy_read_timeout 2s;"), []
    api = Api(name, proxy.url, on_finish=replies.append)
    rescued, at_once = ask(api, tokens), ask(api, tokens)
    assert rescued == at_once == ask(Api(name, llamacpp.url), tokens)
    assert [[r.cause.status_code for r in reply.recoveries] for reply in replies] == [[504], []]
    for reply, answer in zip(replies, (rescued, at_once), strict=True):
        usage = reply.generations[-1].usage
        assert usage.get("output_tokens", usage.get("completion_tokens")) == tokens
        assert reply.text == answer


def test_frameworks_survive_outages_with_only_install():
    run("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/real/support/frameworks.py")
