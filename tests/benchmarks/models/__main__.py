"""Cut the replies of real models, and count how many are recovered, refused and wrong.

    python -m tests.benchmarks.models [--server NAME] [--kind NAME] [--minutes N] [--records FILE]

The manual has the method. The exit status is 1 if any reply was wrong.
"""

import argparse
import json
import logging
import math
import os
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, product

from tests.benchmarks.models import prompts, trials
from tests.benchmarks.models.recorder import Recorder
from tests.real.support import servers

CLOSED, LLAMA = "Ollama, closed template", "llama.cpp"
SMALL, LARGE = "smol.gguf", "smol-1.7b.gguf"
SERVERS = {
    CLOSED: partial(servers.ollama, servers.CLOSED_TURN_TEMPLATE),
    LLAMA: partial(servers.llamacpp, "--jinja", "--chat-template", servers.JINJA_WITH_TOOLS),
    "Ollama, open template": servers.ollama,
}
COLUMNS = ("Server", "Reply", "Recovered", "Refused", "Wrong", "Last step", "New generations")
_writing = threading.Lock()


def row(server, kind, records):
    verdicts = Counter(record["verdict"] for record in records)
    steps = Counter(record["chosen"][-1] for record in records if record["verdict"] == "recovered")
    return line(
        server,
        kind,
        *(verdicts[name] for name in ("recovered", "refused", "wrong")),
        ", ".join(f"{name} {count}" for name, count in steps.most_common()),
        sum(len(record["generations"]) - 1 for record in records),
    )


def line(*cells):
    return f"| {' | '.join(map(str, cells))} |"


def jobs(options):
    """Each is a server's name, its weights, and the rows that it serves at once. Quick ones first.

    A prefill needs no obedience, so there the small model will do. Ollama takes several streams
    for little more than the cost of one. This build of llama.cpp has no AVX and gains nothing by
    that, so each of its rows gets a process.
    """
    groups = defaultdict(list)
    for name, kind in product(SERVERS, trials.KINDS):
        if name == CLOSED and kind.prompts is prompts.TEXT:
            continue  # With no prefill a clean seam is not enough, so `answers` judges those.
        if options.server in (None, name) and options.kind in (None, kind.name):
            weights = SMALL if kind.prompts is prompts.TEXT else LARGE
            groups[name, weights, name == LLAMA and kind.name].append(kind)
    listed = [(name, weights, kinds) for (name, weights, _), kinds in groups.items()]
    return sorted(listed, key=lambda job: job[1] == LARGE)


def measure(job, options, file):
    """The records of a job's rows."""
    name, weights, kinds = job

    def cut(kind):
        records, seed = [], f"{options.seed} {kind.name}"
        with Recorder(server) as recorder:
            for record in trials.run(recorder, kind, options.cuts, seed, options.deadline):
                records.append(record)
                with _writing:
                    print(json.dumps({"server": name, "kind": kind.name} | record), file=file)
        return (name, kind.name), records

    slots = {} if name == LLAMA else {"slots": len(kinds)}
    with SERVERS[name](weights=weights, **slots) as server, ThreadPoolExecutor(len(kinds)) as pool:
        return list(pool.map(cut, kinds))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--server", choices=SERVERS)
    parser.add_argument("--kind", choices=[kind.name for kind in trials.KINDS])
    parser.add_argument("--cuts", type=int, default=20, help="for each row")
    parser.add_argument("--minutes", type=float, default=math.inf, help="then begin no more cuts")
    parser.add_argument("--seed", type=int, default=1, help="of the cuts and the prompts' order")
    parser.add_argument("--jobs", type=int, default=4, help="servers at once, on a thread each")
    parser.add_argument("--records", default=os.devnull, help="keep every text, as JSON lines")
    options = parser.parse_args()
    options.deadline = time.monotonic() + options.minutes * 60
    logging.getLogger("resumable").setLevel(logging.ERROR)
    with open(options.records, "w", buffering=1) as file, ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(partial(measure, options=options, file=file), jobs(options))
        found = dict(chain.from_iterable(results))
    print(line(*COLUMNS), line(*["---"] * len(COLUMNS)), sep="\n")
    for name, kind in product(SERVERS, trials.KINDS):
        if (name, kind.name) in found:
            print(row(name, kind.name, found[name, kind.name]))
    wrong = [record for record in chain(*found.values()) if record["verdict"] == "wrong"]
    for record in wrong:
        print(f"\nWrong: {json.dumps(record)}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
