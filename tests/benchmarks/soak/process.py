"""A server in a process of its own, and what a process holds. Linux only."""

import gc
import multiprocessing
import os
import re
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

SPAWN = multiprocessing.get_context("spawn")


class Remote:
    """Stands for a server that runs elsewhere."""

    def __init__(self, pipe):
        self._pipe = pipe
        self.url = pipe.recv()

    def ask(self, method):
        """What this method of the server returns."""
        self._pipe.send(method)
        return self._pipe.recv()


@contextmanager
def in_another_process(make, *arguments, **options):
    """Run the server that `make` returns. An exception in its handler is raised at the end."""
    ours, theirs = SPAWN.Pipe()
    process = SPAWN.Process(target=_serve, args=(theirs, make, arguments, options), daemon=True)
    process.start()
    theirs.close()
    try:
        yield Remote(ours)
    finally:
        ours.close()
        process.join(30)
        process.kill()
    if process.exitcode != 0:
        raise RuntimeError(f"The server's process ended with {process.exitcode}.")


def _serve(pipe, make, arguments, options):
    with make(*arguments, **options) as server, suppress(EOFError):
        pipe.send(server.url)
        while True:
            pipe.send(getattr(server, pipe.recv())())


def memory(field="VmRSS"):
    """This process's resident MB, or with `VmHWM` their peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class Holdings(NamedTuple):
    """What a process has not let go of."""

    threads: int
    sockets: int
    files: int
    blocks: int
    """Python's live allocations."""
    resident: float

    @classmethod
    def now(cls):
        targets = []
        for descriptor in os.listdir("/proc/self/fd"):
            with suppress(FileNotFoundError):
                targets.append(os.readlink(f"/proc/self/fd/{descriptor}"))
        sockets = sum(target.startswith("socket:") for target in targets)
        gc.collect()  # Only now: a socket that waits for the collector counts as left over.
        sys._clear_type_cache()  # Python keeps up to 4,096 names of attributes that it looked up.
        threads, blocks = threading.active_count(), sys.getallocatedblocks()
        return cls(threads, sockets, len(targets) - sockets, blocks, memory())
