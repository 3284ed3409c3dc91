"""Our own tests, in an environment where urllib3-future has replaced urllib3."""

import subprocess
from pathlib import Path

from tests.real.support.process import installed

ROOT = Path(__file__).parents[2]
NEEDS_OUR_HOOKS = "closed_port_is_refused or (abort_wakes_a_wait and None)"


def run(*arguments):
    command = [installed("urllib3-future/bin/python"), *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_transports_keep_their_contract_and_cut_streams_arrive_whole():
    run("-c", "from urllib3 import HttpVersion")  # Only urllib3-future has this name.
    run(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", f"not ({NEEDS_OUR_HOOKS})"),
        "tests/transports/test_contract.py::TestOurTransports",
        "tests/events/test_cuts.py",
        "tests/files/test_download.py",
    )
