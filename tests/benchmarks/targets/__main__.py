"""Print the table of targets: `make bench`, or `make bench ONLY="backlog live"` for some rows.

A run that includes every row of the chart draws docs/cpu.svg again. A wrong result ends the run.
"""

import gc
import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

from tests.benchmarks.targets import (
    calls,
    chart,
    clients,
    events,
    failover,
    gateway,
    kills,
    paths,
    remote_files,
    replies,
    server,
    system,
    weights,
)

ROWS = {
    "calls": calls.calls,
    "failover": failover.failover,
    "backlog": events.backlog,
    "chunks": events.chunks,
    "batches": events.batches,
    "live": events.live,
    "reply": replies.reply,
    "clients": clients.entry_points,
    "growth": paths.growth,
    "reply-paths": paths.replies,
    "event-paths": paths.events,
    "big-event": events.big_event,
    "cut": events.cut,
    "download": system.download,
    "throttled": weights.throttled,
    "tls-download": weights.unthrottled,
    "download-memory": weights.memory,
    "kills": kills.kills,
    "remote-files": remote_files.remote_files,
    "relay": system.relay,
    "gateway": gateway.cpu,
    "gateway-delay": gateway.delay,
    "import": system.imports,
}
CHARTED = {"backlog", "chunks", "live", "reply"}
CHART = Path(__file__).parents[3] / "docs/cpu.svg"
PACKAGES = (
    *("launchdarkly-eventsource", "sseclient-py", "httpx-sse", "requests-sse"),
    *("openai", "anthropic", "boto3", "ollama", "fsspec", "pyarrow", "requests", "urllib3"),
    "hf_transfer",
)
RESULTS = {True: "met", False: "**missed**", None: ""}


def machine():
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text("utf-8") if info.exists() else "")
    cpu = f"{model[1]}, {platform.machine()}" if model else platform.machine()
    return (
        f"{os.cpu_count()} cores ({cpu}), {platform.system()}, Python {platform.python_version()}"
    )


def main(names):
    if unknown := set(names) - set(ROWS):
        sys.exit(f"No row is named {', '.join(sorted(unknown))}. There are: {', '.join(ROWS)}.")
    chosen, load, rows = [name for name in ROWS if name in names or not names], os.getloadavg(), []
    print("| Work | resumable | Beside | Target | Measured | Result |\n" + "|---" * 6 + "|")
    gc.freeze()  # Or each collection between two runs would walk all the SDKs' modules.
    with server.spawned() as url:
        for name in chosen:
            for row in ROWS[name](url):
                rows.append(row)
                cells = (row.work, row.ours, row.beside, row.target, row.measured, RESULTS[row.met])
                print("|", " | ".join(cells), "|", flush=True)
    print(f"\nMeasured on {machine()}, with a load of {load[0]:.1f} at the start.")
    print("Versions:", ", ".join(f"{name} {version(name)}" for name in PACKAGES) + ".")
    if CHARTED.issubset(chosen):
        CHART.write_text(chart.draw([row for row in rows if row.bars]), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
