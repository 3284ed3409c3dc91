"""The rows for large downloads over TLS from nginx, beside aria2c, hf_transfer and requests.

Each client is a process of its own, so its times include its start. Every file is checked.
"""

import compileall
import hashlib
import os
import random
import select
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import trustme

import resumable
from tests.benchmarks.targets.row import OURS, Row, interleave
from tests.real.support.process import place

MIB = 1024 * 1024
NGINX = shutil.which("nginx", path=f"{os.defpath}:/usr/sbin:{os.environ['PATH']}")
CONF = """
daemon off;
pid nginx.pid;
error_log stderr;
events {{}}
http {{
    access_log off;
    default_type application/octet-stream;
    client_body_temp_path spool;
    fastcgi_temp_path spool;
    proxy_temp_path spool;
    scgi_temp_path spool;
    uwsgi_temp_path spool;
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate server.pem;
        ssl_certificate_key server.pem;
        ssl_protocols TLSv1.2 TLSv1.3;
        location /free/ {{ alias ./; }}
        location /throttled/ {{ alias ./; limit_rate 1m; }}
    }}
}}
"""
PEAK = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
# The size of a chunk and the retries are those of huggingface_hub.
HF_TRANSFER = (
    "import hf_transfer; hf_transfer.download(url, path, max_files=8, chunk_size=10 << 20, "
    "parallel_failures=3, max_retries=5)"
)
REQUESTS = (
    "import requests; response = requests.get(url, stream=True); "
    "open(path, 'wb').writelines(response.iter_content(1 << 20))"
)


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float


def python(code):
    program = f"import sys; url, path = sys.argv[1:]; {code}"
    return lambda url, path, ca: [sys.executable, "-c", program, url, path]


def ours(options=""):
    return python(f"import resumable; resumable.download(url, path, {options}); {PEAK}")


def aria2c(*options):
    """With small pieces, so that it too can take work from a slow connection."""
    tuned = ["--no-conf", "-q", "-x8", "-s8", "-k1M", "--file-allocation=none", *options]
    return lambda url, path, ca: [
        *("aria2c", *tuned, f"--ca-certificate={ca}"),
        *("-d", path.parent, "-o", path.name, url),
    ]


PARALLEL = {OURS: ours(), "aria2c": aria2c(), "hf_transfer": python(HF_TRANSFER)}


class Site:
    """nginx, serving one file of random bytes."""

    def __init__(self, server, mebibytes):
        self.port, self.ca = server.port, server.folder / "ca.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        pem = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
        pem.write_to_path(server.folder / "server.pem")
        (server.folder / "nginx.conf").write_text(CONF.format(port=server.port))
        server.folder.chmod(0o755)  # Started by root, the worker runs as nobody.
        block = random.Random(1).randbytes(MIB - 8)
        with (path := server.folder / "weights").open("wb") as file:
            file.writelines(number.to_bytes(8, "big") + block for number in range(mebibytes))
            file.flush()
            os.fsync(file.fileno())
        os.utime(path, (1e9, 1e9))  # nginx's ETag for a file of this second is not trusted.
        self.sha256 = _sha256(path)

    def fetch(self, client, location, port=None):
        url = f"https://127.0.0.1:{port or self.port}/{location}/weights"
        variables = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        variables |= dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(self.ca))
        with tempfile.TemporaryDirectory() as folder:
            path, before = Path(folder, "weights"), os.times()
            output = subprocess.check_output(client(url, path, self.ca), env=variables)
            after = os.times()
            assert _sha256(path) == self.sha256
        cpu = sum(after[2:4]) - sum(before[2:4])
        return Cost(after.elapsed - before.elapsed, cpu, int(output or 0) * 1024 / 1e6)


@contextmanager
def site(mebibytes):
    if not (NGINX and shutil.which("aria2c")):
        sys.exit("These rows need nginx and aria2c. On Debian: apt-get install nginx aria2")
    compileall.compile_dir(resumable.__path__[0], quiet=1)  # As pip did for the others.
    with place() as server:
        ready = Site(server, mebibytes)
        with server.running([NGINX, "-p", server.folder, "-c", "nginx.conf", "-e", "stderr"]):
            yield ready


@contextmanager
def uneven_path(port):
    """A TCP relay. Its second connection gets 0.1 MiB/s, and three others are cut after 4 MiB."""
    numbers = iter(range(1, 1 << 30))

    def relay(client, *_):
        number, sent = next(numbers), 0
        with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
            while number not in (3, 5, 7) or sent < 4 * MIB:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(16384)):
                    return
                (server if source is client else client).sendall(data)
                sent += len(data)
                time.sleep(len(data) / (0.1 * MIB) if number == 2 else 0)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()


def throttled(_):
    with site(160) as nginx:

        def uneven(client):
            with uneven_path(nginx.port) as port:
                return nginx.fetch(client, "throttled", port)

        even = _medians(PARALLEL, 1, lambda client: nginx.fetch(client, "throttled"))
        work = "160 MiB over TLS, each connection throttled to 1 MiB/s"
        yield _race(work, even, "within 10% of the faster", 1.1)
        work = "The same, with one connection ten times slower, and three cuts"
        yield _race(work, _medians(PARALLEL, 1, uneven), "faster than both", 1)


def unthrottled(_):
    with site(1024) as nginx:
        clients = {
            **{name: client for name, client in PARALLEL.items() if name != OURS},
            "one": ours("connections=1"),
            "requests": python(REQUESTS),
            "verified": ours(f"sha256='{nginx.sha256}'"),
            "aria2c verified": aria2c(f"--checksum=sha-256={nginx.sha256}"),
        }
        fetch = partial(nginx.fetch, location="free")
        costs = _medians(clients, 5, fetch)
        # A run pays for the memory and the disk that the one before it has left behind. That can
        # be more than the difference between these two, so they follow only each other.
        pair = _medians({OURS: ours(), "one": clients["one"]}, 15, fetch)
    one, loop = costs["one"], costs["requests"]
    yield Row(
        "1 GiB over TLS, one connection",
        _describe(one),
        f"a requests loop, {_describe(loop)}",
        "at most 1.1× its CPU",
        f"{one.cpu / loop.cpu:.2f}× the CPU",
        one.cpu <= 1.1 * loop.cpu,
    )
    peers = "; ".join(f"{name}, {_describe(costs[name])}" for name in ("aria2c", "hf_transfer"))
    default, one = pair[OURS], pair["one"]
    yield Row(
        "The same, by default",
        _describe(default),
        f"one connection, {_describe(one)}; {peers}",
        "no slower than one connection",
        f"{default.wall / one.wall:.2f}× its time",
        default.wall <= one.wall,
    )
    verified, theirs = costs["verified"], costs["aria2c verified"]
    yield Row(
        "The same, with SHA-256",
        _describe(verified),
        f"aria2c, {_describe(theirs)}",
        "at most 2/3 of its CPU",
        f"{verified.cpu / theirs.cpu:.2f}× the CPU",
        verified.cpu <= 2 / 3 * theirs.cpu,
    )


def memory(_):
    with site(4096) as nginx:
        peak = nginx.fetch(ours(f"sha256='{nginx.sha256}'"), "free").peak_mb
    size = f"{peak:.0f} MB"
    yield Row("Peak memory for 4 GiB, with SHA-256", size, "", "under 150 MB", size, peak < 150)


def _medians(clients, rounds, measure):
    runs = interleave(clients, rounds, measure)
    return {name: Cost(*map(median, zip(*costs, strict=True))) for name, costs in runs.items()}


def _race(work, costs, target, limit):
    mine = costs.pop(OURS).wall
    ratio = mine / min(cost.wall for cost in costs.values())
    beside = "; ".join(f"{name}, {cost.wall:.1f} s" for name, cost in costs.items())
    return Row(work, f"{mine:.1f} s", beside, target, f"{ratio:.2f}× the time", ratio <= limit)


def _describe(cost):
    return f"{cost.wall:.2f} s, {cost.cpu:.2f} s of CPU"


def _sha256(path):
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(MIB):
            digest.update(piece)
    return digest.hexdigest()
