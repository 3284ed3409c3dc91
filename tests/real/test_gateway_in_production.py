"""The gateway under gevent, under Node's clients, and through a rolling restart."""

import os
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import pytest
import requests
import trustme

import resumable
from resumable.testing import Cut, FakeModel, FlakyProxy, LoopbackServer
from tests.real.support import servers
from tests.real.support.process import SUPPORT, installed
from tests.real.support.redis_servers import redis
from tests.server.gateway.support import BODY, CHAT
from tests.server.support import eventually, free_port, gunicorn, running

TEXT = " ".join(f"word{n}" for n in range(40))


@contextmanager
def command(upstream, *options):
    """Yield `resumable gateway`'s process and URL."""
    words = [sys.executable, "-m", "resumable", "gateway", "--port=0", "--upstream", upstream]
    with running([*words, *options], subprocess.Popen.kill, stdout=subprocess.PIPE) as process:
        yield process, process.stdout.readline().decode().strip()


def under_gevent(upstream, store="memory://", **options):
    app = f"resumable.server.gateway:Gateway({upstream!r}, {store!r})"
    return gunicorn(app, "--worker-class=gevent", "--preload", **options)


@pytest.mark.parametrize("store", ["memory", "sqlite", "redis"])
def test_gevent_with_preload_serves_replies_side_by_side(store, tmp_path):
    with redis() as server, FakeModel(TEXT, delay=0.02, diverge=False) as model:
        stores = {"memory": "", "sqlite": f"/{tmp_path}/s.db", "redis": f"127.0.0.1:{server.port}"}
        with (
            under_gevent(model.url, f"{store}://{stores[store]}") as url,
            FlakyProxy(url, [Cut(events=3)] * 20) as proxy,
            ThreadPoolExecutor(10) as pool,
        ):
            call = {"url": proxy.url + CHAT, "json": BODY, "total_timeout": 30}
            texts = pool.map(lambda _: "".join(resumable.generate(**call)), range(10))
            assert requests.get(f"{url}/_resumable/health", timeout=20).ok
            assert list(texts) == [TEXT] * 10
    assert len(model.requests) == 10


def test_gevent_with_preload_reaches_an_upstream_over_tls(tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(bundle := tmp_path / "ca.pem")
    env = os.environ | {"SSL_CERT_FILE": str(bundle), "REQUESTS_CA_BUNDLE": str(bundle)}

    def answer(exchange):
        time.sleep(float(exchange.path[1:]))
        exchange.respond(200, "ok")

    with (
        LoopbackServer(answer, tls) as upstream,
        under_gevent(upstream.url, env=env) as url,
        ThreadPoolExecutor(1) as pool,
    ):
        slow = pool.submit(requests.get, f"{url}/3", timeout=20)
        eventually(lambda: upstream.requests or slow.done())
        assert requests.get(f"{url}/0", timeout=20).text == "ok"
        assert not slow.done()
        assert slow.result().text == "ok"


@pytest.mark.parametrize("client", ["fetch", "openai"])
@pytest.mark.parametrize("fault", [None, "kill", "cut"])
def test_node_20_tells_a_dead_gateway_from_the_end(client, fault):
    node = [installed("node-20/bin/node"), SUPPORT / "read_gateway.mjs", client]
    with (
        FakeModel(TEXT, delay=0.05) as model,
        command(model.url) as (gateway, url),
        FlakyProxy(url, [Cut(events=20)]) as proxy,
    ):
        node += [proxy.url if fault == "cut" else url, installed("openai-js")]
        with running(node, stdout=subprocess.PIPE, text=True) as reader:
            assert reader.stdout.readline() == "reading\n"
            if fault == "kill":
                gateway.kill()
            assert reader.stdout.readline() == ("raised terminated\n" if fault else "ended\n")


def test_killed_gateway_is_loud_behind_nginx_with_its_defaults(reverse_proxy):
    with FakeModel(TEXT, delay=0.05) as model, command(model.url) as (gateway, url):
        nginx = reverse_proxy(urlsplit(url).port)
        lines = requests.post(nginx.url + CHAT, json=BODY, stream=True).iter_lines()
        next(lines)
        gateway.kill()
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            list(lines)


def test_health_and_cancel_answer_under_600_readers():
    with FakeModel(TEXT, delay=30) as model, command(model.url) as (_, url), ExitStack() as held:
        call = {"json": BODY, "headers": {"Resumable-Stream-Id": "s"}, "stream": True}
        readers = [held.enter_context(requests.post(url + CHAT, **call)) for _ in range(600)]
        assert [reader.status_code for reader in readers] == [200] * 500 + [503] * 100
        assert requests.get(f"{url}/_resumable/health", timeout=5).ok
        assert requests.post(f"{url}/_resumable/streams/s/cancel", timeout=5).ok


def test_rolling_restart_of_two_gateways_loses_none_of_100_streams():
    ports, restarted = [free_port(), free_port()], []

    def read_until_restarted(url):
        texts = []
        while len(restarted) < len(ports):
            reply = resumable.generate(url + CHAT, json=BODY, total_timeout=120)
            texts.append("".join(reply))
            assert not reply.spliced
        return texts

    with ExitStack() as stack:
        store = f"--store=redis://127.0.0.1:{stack.enter_context(redis()).port}"
        model = stack.enter_context(FakeModel(TEXT, delay=0.1, diverge=False))

        def start(port):
            return stack.enter_context(command(model.url, store, f"--port={port}"))[0]

        gateways = [start(port) for port in ports]
        balancer = stack.enter_context(servers.load_balancer(ports))
        # A cut sends its reader to either gateway, whichever of them produces its stream.
        proxy = stack.enter_context(FlakyProxy(balancer.url, [Cut(events=15)] * 150))
        with ThreadPoolExecutor(100) as pool:
            readers = [pool.submit(read_until_restarted, proxy.url) for _ in range(100)]
            try:
                eventually(lambda: len(model.generations) >= 100, 60)
                for port, gateway in zip(ports, gateways, strict=True):
                    gateway.terminate()
                    assert gateway.wait(40) == 0
                    restarted.append(start(port))
            finally:
                restarted += ports
            texts = [text for reader in readers for text in reader.result()]
    print(f"{len(texts)} replies were read.")
    assert texts == [TEXT] * len(model.generations)
