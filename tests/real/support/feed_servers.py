"""Real servers with change feeds. Each can be written to, restarted, and made to forget."""

import base64
import json
import os
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager

import requests

import resumable
from tests.real.support.process import SUPPORT, installed, place

SECRET = "loopback-only"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


class FeedServer:
    """`watch` holds the arguments of `events`, and `names` tells what an event was written as."""

    scheme, certificate, headers = "http", None, None

    def __init__(self, stack):
        self.stack = stack
        self.server = stack.enter_context(place())
        self.url = f"{self.scheme}://127.0.0.1:{self.server.port}"
        self.session = stack.enter_context(requests.Session())
        self.session.trust_env = False
        self.prepare()
        self.run = stack.enter_context(ExitStack())
        self.start()

    def prepare(self):
        pass

    def start(self):
        self.run.enter_context(self.server.running(*self.command()))
        deadline = time.monotonic() + 120
        while True:
            try:
                return self.call("GET", self.health)
            except requests.RequestException:
                assert time.monotonic() < deadline, self.server.log[-3000:]
                time.sleep(0.2)

    def restart(self):
        self.run.close()
        self.start()

    def call(self, method, path, **options):
        options |= {"headers": self.headers, "verify": self.certificate, "timeout": 60}
        response = self.session.request(method, self.url + path, **options)
        response.raise_for_status()
        return response.json() if "json" in response.headers.get("Content-Type", "") else None

    @property
    def tls(self):
        return self.certificate and ssl.create_default_context(cafile=self.certificate)


class Etcd(FeedServer):
    health = "/health"
    path = "/v3/watch"

    def prepare(self):
        self.peer = self.stack.enter_context(place()).url
        self.watch = {
            "json": {"create_request": {"key": encoded("k/"), "range_end": encoded("k0")}}
        }

    def command(self):
        command = [installed("etcd/bin/etcd"), "--data-dir=data"]
        command += [f"--{flag}-client-urls={self.url}" for flag in ("listen", "advertise")]
        command += [f"--{flag}-peer-urls={self.peer}" for flag in ("listen", "initial-advertise")]
        command += [f"--initial-cluster=default={self.peer}"]
        return ([*command, "--experimental-watch-progress-notify-interval=2s"],)

    def write(self, name):
        return self.call("POST", "/v3/kv/put", json={"key": encoded(f"k/{name}"), "value": "dg=="})

    def expire(self):
        self.write("lost-1")
        revision = self.write("lost-2")["header"]["revision"]
        self.call("POST", "/v3/kv/compaction", json={"revision": revision, "physical": True})

    @staticmethod
    def names(line):
        return [base64.b64decode(e["kv"]["key"]).decode()[2:] for e in line["result"]["events"]]


class Kubernetes(FeedServer):
    scheme, health = "https", "/api/v1/namespaces/default"
    objects = "/api/v1/namespaces/default/configmaps"
    path = f"{objects}?watch=1&timeoutSeconds=2"

    def prepare(self):
        self.etcd, folder = Etcd(self.stack), self.server.folder
        self.headers = {"Authorization": f"Bearer {SECRET}"}
        self.watch = {"headers": self.headers}
        self.certificate = str(folder / "certs/apiserver.crt")
        (folder / "tokens.csv").write_text(f"{SECRET},dev,1,system:masters\n")
        subprocess.run(["openssl", "genrsa", "-out", folder / "sa.key", "2048"], check=True)

    def command(self):
        flags = {
            "etcd-servers": self.etcd.url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.server.port,
            "endpoint-reconciler-type": "none",
            "cert-dir": "certs",
            "token-auth-file": "tokens.csv",
            "service-cluster-ip-range": "10.0.0.0/24",
            "service-account-key-file": "sa.key",
            "service-account-signing-key-file": "sa.key",
            "service-account-issuer": "local",
            "shutdown-watch-termination-grace-period": "2s",
            "watch-cache": "false",  # A restart empties the cache, which expires every position.
        }
        program = installed("kubernetes-server/bin/kube-apiserver")
        return ([program, *(f"--{name}={value}" for name, value in flags.items())],)

    def write(self, name):
        self.call("POST", self.objects, json={"metadata": {"name": name}})

    def expire(self):
        self.write("lost")
        self.etcd.expire()

    @staticmethod
    def names(line):
        assert (line["type"], line["object"]["kind"]) == ("ADDED", "ConfigMap")
        return [line["object"]["metadata"]["name"]]


class CouchDB(FeedServer):
    health = "/_up"
    path = "/demo/_changes?feed=continuous&since=now&timeout=1000"

    def prepare(self):
        self.home = installed("couchdb/lib/couchdb")
        self.headers = {"Authorization": f"Basic {encoded(f'dev:{SECRET}')}"}
        self.watch = {"headers": self.headers}
        folder = self.server.folder
        (folder / "couch.ini").write_text(
            f"[couchdb]\nsingle_node = true\ndatabase_dir = {folder}\nview_index_dir = {folder}\n"
            f"[chttpd]\nbind_address = 127.0.0.1\nport = {self.server.port}\n"
            f"[admins]\ndev = {SECRET}\n"
        )
        # Erlang would start a port mapper of its own, on every interface.
        self.mapper = self.stack.enter_context(place())
        (epmd,) = self.home.glob("erts-*/bin/epmd")
        command = [epmd, "-address", "127.0.0.1", "-port", self.mapper.port]
        self.stack.enter_context(self.mapper.running(command))

    def command(self):
        return [self.home / "bin/couchdb"], os.environ | {
            "ERL_EPMD_PORT": str(self.mapper.port),
            "ERL_FLAGS": "-start_epmd false +sbwt none -kernel inet_dist_use_interface {127,0,0,1}",
            "COUCHDB_INI_FILES": f"{self.home}/etc/default.ini {self.server.folder}/couch.ini",
        }

    def start(self):
        super().start()
        if "demo" not in self.call("GET", "/_all_dbs"):
            self.call("PUT", "/demo")

    def write(self, name):
        self.call("PUT", f"/demo/{name}", json={})

    def expire(self):
        self.call("DELETE", "/demo")

    @staticmethod
    def names(line):
        return [line["id"]]


class Ntfy(FeedServer):
    health = "/v1/health"
    path = "/demo/json"
    keeps = "1h"

    def prepare(self):
        self.watch = {"feed": "ntfy"}

    def command(self):
        command = [installed("ntfy/bin/ntfy"), "serve", "--cache-file=ntfy.db"]
        command += [f"--listen-http=127.0.0.1:{self.server.port}", f"--cache-duration={self.keeps}"]
        command += ["--keepalive-interval=5s", "--manager-interval=5s"]
        command += ["--visitor-subscription-limit=1000"]
        return ([*command, "--visitor-request-limit-exempt-hosts=127.0.0.1"],)

    def write(self, name):
        self.call("POST", "/demo", data=name)

    def expire(self):
        self.write("lost")
        while self.session.get(f"{self.url}{self.path}?poll=1&since=all").text.count('"lost"'):
            time.sleep(0.5)

    @staticmethod
    def names(line):
        return [line["message"]]


class Nomad(FeedServer):
    """A server with no client, since only a client probes the machine and its cloud."""

    health = "/v1/jobs"
    path = "/v1/event/stream"
    feed = resumable.Feed(
        resumable.Cursor(position="Index", query="index", inclusive=True),
        heartbeat=lambda event: event.data == "{}",
        framing="ndjson",
    )

    def prepare(self):
        rpc, serf = (self.stack.enter_context(place()).port for _ in range(2))
        ports = {"http": self.server.port, "rpc": rpc, "serf": serf}
        settings = {
            "data_dir": str(self.server.folder / "data"),
            "bind_addr": "127.0.0.1",
            "ports": ports,
            "advertise": {name: f"127.0.0.1:{port}" for name, port in ports.items()},
            "disable_update_check": True,
            "consul": dict.fromkeys(("auto_advertise", "server_auto_join"), False),
            "server": {"enabled": True, "bootstrap_expect": 1, "num_schedulers": 0},
        }
        # Nomad asks Consul about itself in any case, so it is given a port that is ours and shut.
        settings["consul"]["address"] = f"127.0.0.1:{self.stack.enter_context(place()).port}"
        (self.server.folder / "nomad.json").write_text(json.dumps(settings))

    def command(self):
        return ([installed("nomad/bin/nomad"), "agent", "-config=nomad.json"],)

    def write(self, name):
        task = {"Name": "t", "Driver": "raw_exec", "Config": {"command": "true"}}
        job = {"ID": name, "Type": "batch", "TaskGroups": [{"Name": "g", "Tasks": [task]}]}
        self.call("POST", "/v1/jobs", json={"Job": job})

    @staticmethod
    def names(line):
        return [event["Key"] for event in line["Events"] if event["Topic"] == "Job"]


class LangGraph(FeedServer):
    health = "/ok"

    def command(self):
        settings = {
            "dependencies": ["."],
            "graphs": {"count": f"{SUPPORT}/counting_graph.py:graph"},
        }
        (self.server.folder / "langgraph.json").write_text(json.dumps(settings))
        command = [installed("langgraph/bin/langgraph"), "dev", "--no-browser", "--no-reload"]
        # With no key in its environment, it reports to nobody.
        offline = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1"}
        offline |= {"LANGSMITH_TRACING": "false", "HOME": str(self.server.folder)}
        return [*command, "--host=127.0.0.1", f"--port={self.server.port}"], offline

    def new_thread(self):
        return f"/threads/{self.call('POST', '/threads', json={})['thread_id']}"


SERVERS = {"etcd": Etcd, "kubernetes": Kubernetes, "couchdb": CouchDB, "ntfy": Ntfy}


@contextmanager
def running(kind):
    with ExitStack() as stack:
        yield kind(stack)
