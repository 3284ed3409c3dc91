"""The outage drill: eight outages, three formats, streamed and plain, beside the peers.

    python -m tests.benchmarks.drill [CONTENDER ...] [--verbose]

A cell holds if the caller gets the whole text, once, within the worker's `LIMIT`.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.benchmarks.drill.contenders import CONTENDERS
from tests.benchmarks.drill.outages import HEALTHY, OUTAGES, Cell
from tests.integrations.clients import QUIET


def results_of(name, tuning):
    """A list of each cell, its verdict and its seconds."""
    env = {"PATH": os.environ["PATH"], "no_proxy": "127.0.0.1", **QUIET}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "results.json")
        command = [sys.executable, "-m", "tests.benchmarks.drill.worker", name, tuning, path]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{name} could not be run:\n{done.stderr[-2000:]}")
        return [(Cell(*cell), *rest) for cell, *rest in json.loads(path.read_text())]


def summary(results, outages, *, timed=True):
    played = [result for result in results if result[0].outage in outages]
    times = [seconds for _, verdict, seconds in played if verdict == "held"]
    median = f" in {statistics.median(times):.2g} s" if times and timed else ""
    return f"{len(times)}{median}"


def report(columns):
    print(f"| Outage (cells) | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for label, outages in {**{outage: [outage] for outage in OUTAGES}, "All": OUTAGES}.items():
        count = sum(cell.outage in outages for cell, _, _ in next(iter(columns.values())))
        held = [summary(results, outages, timed=label != "All") for results in columns.values()]
        print(f"| {label} ({count}) | {' | '.join(held)} |")
    wrong = [sum(v == "silently wrong" for _, v, _ in results) for results in columns.values()]
    print(f"| Silently wrong | {' | '.join(map(str, wrong))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(CONTENDERS)}")
    parser.add_argument("--verbose", action="store_true", help="list the peers' lost cells too")
    options = parser.parse_args()
    if unknown := set(options.names) - set(CONTENDERS):
        parser.error(f"there is no contender {unknown.pop()}")
    runs = [(name, how) for name in options.names or CONTENDERS for how in ("default", "tuned")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        labels = [name if how == "default" else f"{name}, tuned" for name, how in runs]
        columns = dict(zip(labels, pool.map(results_of, *zip(*runs, strict=True)), strict=True))
    report(columns)
    failed = False
    for label, results in columns.items():
        for cell, verdict, _ in results:
            matters = label.startswith("resumable") or cell.outage == HEALTHY
            if verdict != "held" and (matters or options.verbose):
                print(f"{label}: {cell}: {verdict}")
                failed = failed or matters
    return failed


if __name__ == "__main__":
    sys.exit(main())
