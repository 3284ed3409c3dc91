"""Cut the replies of real models, and count how many are recovered, refused and wrong.

    python -m tests.benchmarks.models [--server NAME] [--mode NAME] [--records FILE]

docs/real-models.md has the method. The exit status is 1 if any reply was wrong.
"""

import argparse
import json
import logging
import os
import sys
from collections import Counter
from functools import partial

from resumable import Auto
from tests.benchmarks.models.recorder import Recorder
from tests.benchmarks.models.trials import SAMPLED, Bench, Mode
from tests.real.support import servers

SERVERS = {"Ollama": servers.ollama, "llama.cpp": partial(servers.llamacpp, "--metrics")}
MODES = [
    Mode("Temperature 0", 0),
    Mode("Sampled", SAMPLED),
    Mode("Sampled, `Auto(seed=True)`", SAMPLED, Auto(seed=True)),
    Mode("Temperature 0, `Auto(prefill=True)`", 0, Auto(prefill=True)),
    Mode("Sampled, `read()`", SAMPLED, read=True),
    Mode("Sampled, gateway", SAMPLED, gateway=True),
]
# Auto prefers a prefill on llama.cpp, so only these show a restart there.
RESTARTS = [
    Mode("Temperature 0, `Auto(prefill=False)`", 0, Auto(prefill=False)),
    Mode("Sampled, `Auto(seed=True, prefill=False)`", SAMPLED, Auto(seed=True, prefill=False)),
]
COLUMNS = (
    *("Server", "Mode", "Recovery chosen", "Recovered", "Refused", "Wrong", "Same as uncut"),
    *("Tokens", "With refusals retried", "Naive retry"),
)


def row(server, mode, records):
    verdicts = Counter(record["verdict"] for record in records)
    chosen = Counter(" then ".join(record["chosen"]) for record in records)
    compared = [r["matches_uncut"] for r in records if r["matches_uncut"] is not None]
    tokens = sum(record["tokens"] for record in records)
    retries = sum(r["uncut_tokens"] for r in records if r["verdict"] == "refused")
    naive = sum(record["cut_tokens"] + record["uncut_tokens"] for record in records)
    return line(
        server,
        mode,
        ", ".join(f"{name} {count}" for name, count in chosen.most_common()),
        *(verdicts[name] for name in ("recovered", "refused", "wrong")),
        f"{sum(compared)} of {len(compared)}" if compared else "",
        f"{tokens:,}",
        f"{tokens + retries:,} ({(tokens + retries) / naive:.0%})",
        f"{naive:,}",
    )


def line(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def measure(name, options):
    """Print a server's rows, and yield their records."""
    is_llamacpp = name == "llama.cpp"
    with SERVERS[name]() as server, Recorder(server, metered=is_llamacpp) as recorder:
        bench = Bench(recorder)
        for mode in MODES + RESTARTS if is_llamacpp else MODES:
            if options.mode in (None, mode.name):
                records = list(bench.run(mode, options.cuts, f"{options.seed} {mode.name}"))
                print(row(name, mode.name, records), flush=True)
                yield from ({"server": name, "mode": mode.name} | record for record in records)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--server", choices=SERVERS)
    parser.add_argument("--mode", choices=[mode.name for mode in MODES + RESTARTS])
    parser.add_argument("--cuts", type=int, default=50, help="for each row")
    parser.add_argument("--seed", type=int, default=1, help="of the cuts and the prompts' order")
    parser.add_argument("--records", default=os.devnull, help="keep every text, as JSON lines")
    options = parser.parse_args()
    logging.getLogger("resumable").setLevel(logging.ERROR)
    print(line(*COLUMNS), line(*["---"] * len(COLUMNS)), sep="\n", flush=True)
    wrong = []
    with open(options.records, "w", buffering=1) as file:
        for name in [options.server] if options.server else SERVERS:
            for record in measure(name, options):
                print(json.dumps(record), file=file)
                if record["verdict"] == "wrong":
                    wrong.append(record)
    for record in wrong:
        print(f"\nWrong: {json.dumps(record)}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
