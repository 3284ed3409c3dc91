"""What a test does differently on Windows, or cannot do there."""

import ctypes
import signal
import subprocess
import sys
import threading

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
OWN_CONSOLE = {"creationflags": subprocess.CREATE_NEW_CONSOLE} if WINDOWS else {}
"""Options for starting a process that `press_ctrl_c` may be given."""

_PRESS = """
import ctypes, sys
kernel = ctypes.windll.kernel32
kernel.FreeConsole()
assert kernel.AttachConsole(int(sys.argv[1]))
kernel.SetConsoleCtrlHandler(None, True)
assert kernel.GenerateConsoleCtrlEvent(0, 0)
"""


def not_on_windows(reason):
    return pytest.mark.skipif(WINDOWS, reason=reason)


needs_fork = not_on_windows("Windows has no fork")
needs_modes = not_on_windows("Windows has no file modes")
needs_sigterm = not_on_windows("Windows cannot send SIGTERM to a process")
needs_resets = pytest.mark.skipif(WINE, reason="Wine mostly reports a reset as a tidy close")


def interrupt_main_thread():
    """From another thread, do to this process what Ctrl-C does."""
    if WINDOWS:  # There the signal always arrives on another thread.
        signal.raise_signal(signal.SIGINT)
    else:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def press_ctrl_c(process):
    """On Windows, the key goes to every process of a console, so a helper joins that one."""
    if WINDOWS:
        subprocess.run([sys.executable, "-c", _PRESS, str(process.pid)], check=True)
    else:
        process.send_signal(signal.SIGINT)
