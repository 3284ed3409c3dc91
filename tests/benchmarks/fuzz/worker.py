"""One target under atheris: `python -m tests.benchmarks.fuzz.worker NAME [libFuzzer's flags]`."""

import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["resumable"]):
    import resumable.transports.requests
    import resumable.transports.urllib3  # noqa: F401
    from tests.benchmarks.fuzz import targets
    from tests.benchmarks.fuzz.dice import Dice

if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    # Short inputs make only first choices, so an empty corpus would take long to get going.
    for corpus in filter(Path.is_dir, map(Path, arguments)):
        for seed in range(200):
            Path(corpus, f"seed-{seed}").write_bytes(random.Random(seed).randbytes(300))
    with targets.opened(name) as target:
        atheris.Setup([sys.argv[0], *arguments], lambda data: target(Dice(data)))
        atheris.Fuzz()
