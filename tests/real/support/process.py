"""A private copy of a server: its own folder, its own loopback port, and an end."""

import http.client
import os
import socket
import subprocess
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

INSTALLED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "resumable-real"
SUPPORT = Path(__file__).parent
START_TIMEOUT = 90


@dataclass
class Server:
    port: int
    folder: Path
    process: subprocess.Popen | None = None

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def call(self, method, path, body=None):
        """The status of one request, which ignores proxy variables."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, body)
            return connection.getresponse().status

    @contextmanager
    def running(self, command, env=None, health=None):
        """Run `command`, and wait until its port is open and the path `health` answers 200."""
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            deadline = time.monotonic() + START_TIMEOUT
            while not self._answers(health):
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{self.log[-3000:]}")
                time.sleep(0.02)
            yield self
        finally:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
            self.process.kill()
            self.process.wait()

    def _answers(self, health):
        try:
            socket.create_connection(("127.0.0.1", self.port), timeout=5).close()
            return health is None or self.call("GET", health) == 200
        except OSError:
            return False


@contextmanager
def place(kind=Server):
    """A server that is not yet running, with a free port and an empty folder."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="resumable-real-") as folder:
        yield kind(port, Path(folder))


def installed(name):
    path = INSTALLED / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing. Run tests/real/install.sh.")
    return path
