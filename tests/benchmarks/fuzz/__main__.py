"""Fuzz each target with atheris, then compare the SSE decoder with `eventsource-parser`.

Run `python -m tests.benchmarks.fuzz`, with names to run only those. It needs the `bench` extra,
node and npm. A finding is printed with its input, which `--replay HEX NAME` runs without atheris.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.fuzz import differential, targets
from tests.benchmarks.fuzz.dice import Dice

STREAMS = 300_000


def fuzz(name, seconds, seed):
    """Print a row, and return whether nothing was found."""
    with tempfile.TemporaryDirectory() as directory:
        corpus, finding = Path(directory, "corpus"), Path(directory, "finding")
        corpus.mkdir()
        flags = {"max_total_time": seconds, "seed": seed, "max_len": 1024, "timeout": 20}
        flags |= {"print_final_stats": 1, "exact_artifact_path": finding}
        command = [sys.executable, "-m", "tests.benchmarks.fuzz.worker", name, corpus]
        command += [f"-{flag}={value}" for flag, value in flags.items()]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        log = done.stdout.decode(errors="replace")
        runs, edges = (
            int([0, *re.findall(pattern, log)][-1])
            for pattern in (r"number_of_executed_units: (\d+)", r"cov: (\d+)")
        )
        print(f"| `{name}` | {runs:,} | {edges:,} | {'FAILED' if done.returncode else 'none'} |")
        if done.returncode:
            print(log.partition("=== Uncaught")[2][:6000] or log[-3000:], file=sys.stderr)
            if finding.exists():
                print(f"--replay {finding.read_bytes().hex()} {name}", file=sys.stderr)
    return not done.returncode


def main():
    every = (*targets.NAMES, "differential")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=every, help=", ".join(every))
    parser.add_argument("--seconds", type=int, default=30, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--replay", type=bytes.fromhex, metavar="HEX")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(every):
        parser.error(f"there is no target {', '.join(unknown)}")
    if arguments.replay is not None:
        with targets.opened(arguments.names[0]) as target:
            target(Dice(arguments.replay))
        return
    if names := [name for name in arguments.names if name in targets.NAMES]:
        print("| Target | Inputs | Edges covered | Findings |\n|---|---|---|---|")
    results = [fuzz(name, arguments.seconds, arguments.seed) for name in names]
    if "differential" in arguments.names:
        print()
        results.append(differential.compare(STREAMS))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
