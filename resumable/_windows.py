"""What Windows does differently. On any other system, each function here takes the plain way.

There, Ctrl-C wakes neither a lock nor a socket, and `shutdown` does not wake a socket. So every
long wait is cut into slices, between which Python runs its signal handlers and we look up. Closing
the socket would wake it, but Microsoft forbids that while another thread is using it.
"""

from __future__ import annotations

import math
import re
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partialmethod
from queue import Empty, SimpleQueue
from threading import Event
from typing import IO, Any, TypeVar
from weakref import WeakSet

_Result = TypeVar("_Result")

WINDOWS = sys.platform == "win32"
FIRST_SLICE = 0.01
LONGEST_SLICE = 0.2
BUSY_FILE_SECONDS = 2.0
"""How long a virus scanner, an indexer or another reader may keep one of our files open."""

_DEVICE = r"con|conin\$|conout\$|prn|aux|nul|(com|lpt)[0-9¹²³]"
_RESERVED = re.compile(rf'(?i)[<>:"|?*\0-\x1f]|[ .]$|^.{{256}}|^({_DEVICE}) *(\.|$)')
_woken: WeakSet[socket.socket] = WeakSet()


def slices(seconds: float | None) -> Iterator[float | None]:
    """The timeouts with which to wait this long. `None` means for ever."""
    if not WINDOWS:
        yield seconds
        return
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    length = FIRST_SLICE
    while (left := deadline - time.monotonic()) > length:
        yield length
        length = min(2 * length, LONGEST_SLICE)
    yield max(left, 0.001)  # With a timeout of 0, a socket raises another kind of error.


def wait(event: Event, seconds: float) -> bool:
    """Like `event.wait`, but Ctrl-C ends the wait."""
    try:
        return any(map(event.wait, slices(seconds)))
    except RuntimeError as error:
        # If the key comes just as a slice ends, `Event` fails to release a lock that it never took.
        if isinstance(error.__context__, KeyboardInterrupt):
            raise error.__context__ from None
        raise


def take(queue: SimpleQueue[_Result], seconds: float | None = None) -> _Result:
    """Like `queue.get`, but Ctrl-C ends the wait."""
    for timeout in slices(seconds):
        with suppress(Empty):
            return queue.get(timeout=timeout)
    raise Empty


def make_wakeable(sock: Any) -> None:
    """From now on, let Ctrl-C and `wake` end a call that blocks on this socket."""
    if WINDOWS and not hasattr(sock, "_in_slices"):
        sock.__class__ = _wakeable(sock.__class__)


def wake(sock: socket.socket) -> None:
    """Fail the calls that wait on this socket, which was shut down."""
    if WINDOWS:
        _woken.add(sock)


@cache
def _wakeable(base: Any) -> Any:
    class Wakeable(base):  # type: ignore[misc]
        __slots__ = ()

        def _in_slices(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
            if (whole := self.gettimeout()) == 0:
                return call(self, *arguments, **options)
            try:
                for timeout in slices(whole):
                    self.settimeout(timeout)
                    try:
                        return call(self, *arguments, **options)
                    except TimeoutError as error:
                        if error.errno:  # It is TCP that has given up.
                            raise
                    except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
                        pass  # `ssl` raises these if a coarse clock shows exactly no time left.
                    if self in _woken:
                        raise ConnectionAbortedError("The socket was shut down")
                raise TimeoutError("timed out")
            finally:
                self.settimeout(whole)

        recv = partialmethod(_in_slices, base.recv)
        recv_into = partialmethod(_in_slices, base.recv_into)
        send = partialmethod(_in_slices, base.send)

        def sendall(self, data: bytes, flags: int = 0) -> None:
            rest = memoryview(data).cast("B")
            while rest:
                rest = rest[self.send(rest, flags) :]

    return Wakeable


def when_free(action: Callable[..., _Result], *arguments: Any, **options: Any) -> _Result:
    """Call a function that opens, replaces or removes a file, and outwait whoever is in its way.

    Windows denies access to replace or remove an open file, and to open one that is being removed.
    """
    for pause in slices(BUSY_FILE_SECONDS) if WINDOWS else ():
        with suppress(PermissionError):
            return action(*arguments, **options)
        time.sleep(pause or 0)
    return action(*arguments, **options)


def is_reserved(name: str) -> bool:
    """Whether Windows would refuse or change this name, or take it for a device or a stream."""
    return WINDOWS and bool(_RESERVED.search(name))


def is_terminal(file: IO[Any]) -> bool:
    """Like `isatty`, which on Windows is true of every character device, even of NUL."""
    if sys.platform == "win32" and file.isatty():
        import ctypes
        import msvcrt

        handle, mode = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno())), ctypes.c_ulong()
        return bool(ctypes.windll.kernel32.GetConsoleMode(handle, ctypes.byref(mode)))
    return file.isatty()
