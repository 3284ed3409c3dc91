"""Cut the replies of real models, and count how many are recovered, refused and wrong.

    python -m tests.benchmarks.models [--server NAME] [--kind NAME] [--records FILE]

The manual has the method. The exit status is 1 if any reply was wrong.
"""

import argparse
import json
import logging
import os
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby

from tests.benchmarks.models import prompts, trials
from tests.benchmarks.models.recorder import Recorder
from tests.real.support import servers

SERVERS = {
    "Ollama, closed template": partial(servers.ollama, servers.CLOSED_TURN_TEMPLATE),
    "llama.cpp": partial(servers.llamacpp, "--jinja", "--chat-template", servers.JINJA_WITH_TOOLS),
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


def weights_for(server, kind):
    """This build of llama.cpp has no AVX, so where any model will do it gets the small one."""
    is_text = kind.prompts is prompts.TEXT
    return "smol.gguf" if server == "llama.cpp" and is_text else "smol-1.7b.gguf"


def measure(name, options, file):
    """A server's records, by kind of reply."""
    found = {kind.name: [] for kind in trials.KINDS if options.kind in (None, kind.name)}
    kinds = [kind for kind in trials.KINDS if kind.name in found]
    for weights, group in groupby(kinds, partial(weights_for, name)):
        with SERVERS[name](weights=weights) as server, Recorder(server) as recorder:
            for kind in group:
                seed = f"{options.seed} {kind.name}"
                for record in trials.run(recorder, kind, options.cuts, seed):
                    found[kind.name].append(record)
                    with _writing:
                        print(json.dumps({"server": name, "kind": kind.name} | record), file=file)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--server", choices=SERVERS)
    parser.add_argument("--kind", choices=[kind.name for kind in trials.KINDS])
    parser.add_argument("--cuts", type=int, default=20, help="for each row")
    parser.add_argument("--seed", type=int, default=1, help="of the cuts and the prompts' order")
    parser.add_argument("--jobs", type=int, default=2, help="servers at once, on a thread each")
    parser.add_argument("--records", default=os.devnull, help="keep every text, as JSON lines")
    options = parser.parse_args()
    logging.getLogger("resumable").setLevel(logging.ERROR)
    names, wrong = [options.server] if options.server else list(SERVERS), []
    with open(options.records, "w", buffering=1) as file, ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(partial(measure, options=options, file=file), names)
        print(line(*COLUMNS), line(*["---"] * len(COLUMNS)), sep="\n", flush=True)
        for name, found in zip(names, results, strict=True):
            for kind, records in found.items():
                print(row(name, kind, records), flush=True)
                wrong += [record for record in records if record["verdict"] == "wrong"]
    for record in wrong:
        print(f"\nWrong: {json.dumps(record)}")
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
