import io
import os
import signal
import struct
import subprocess
import sys
from contextlib import ExitStack, suppress
from typing import NamedTuple

import pytest

from resumable.cli import main
from tests.platforms import OWN_CONSOLE


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def in_empty_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsysbinary, monkeypatch):
    """Runs the command in this process, with its output piped."""

    def run(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        status = main([str(word) for word in words])
        out, err = capsysbinary.readouterr()
        return Result(status, out.decode(errors="surrogateescape"), err.decode())

    return run


@pytest.fixture
def on_terminal(monkeypatch):
    """Runs the command in this process on a pty, and returns its status and all that was shown."""
    termios = pytest.importorskip("termios", reason="Windows has no pty")
    import fcntl
    import pty
    import tty

    def run(*words):
        screen, device = pty.openpty()
        tty.setraw(device)
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        with open(device, "w", encoding="utf-8") as terminal, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", terminal)
            patch.setattr(sys, "stderr", terminal)
            os.set_blocking(screen, False)
            status = main([str(word) for word in words])
            terminal.flush()
            shown = b""
            with suppress(BlockingIOError):
                while True:
                    shown += os.read(screen, 65536)
        os.close(screen)
        return status, shown.decode()

    return run


@pytest.fixture
def spawn():
    """Starts the command as a process, with pipes."""
    with ExitStack() as stack:

        def start(*words, env=None, stdout=subprocess.PIPE):
            process = subprocess.Popen(
                [sys.executable, "-m", "resumable", *map(str, words)],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=subprocess.PIPE,
                env=os.environ | (env or {}),
                **OWN_CONSOLE,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts a background job with SIGINT ignored, and its children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
