"""Our SSE decoder against npm's `eventsource-parser`, on the same reads of the same bytes."""

import json
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

from resumable.wire.decoder import MAX_RETRY_SECONDS
from resumable.wire.sse import SSEDecoder
from tests.benchmarks.fuzz.dice import Dice
from tests.benchmarks.fuzz.streams import decode, some_bytes

PEER = "eventsource-parser@4.1.5"
MISREAD_BOM = "ï»¿".encode()
"""The peer also drops these three characters. The standard drops only U+FEFF, so with them a first
line names an unknown field."""


def _reads(seed):
    dice = Dice(random.Random(seed).randbytes(400))
    opening = dice.pick([b""] * 13 + [b"\xef\xbb\xbf", b"\xef\xbb\xbf" * 2, MISREAD_BOM])
    return dice.split(opening + some_bytes(dice))


def _ours(reads):
    events, retry, *_ = decode(SSEDecoder(), reads)
    return [
        [e.data, e.event, e.id or "", bool(e.id) and not e.inherited] for e in events if e.event
    ], retry


def _theirs(line):
    result = json.loads(line)
    events = [[data, name, id_, bool(id_) and own] for data, name, id_, own in result["events"]]
    return events, result["retry"] and min(float(result["retry"]) / 1000, MAX_RETRY_SECONDS)


def compare(count):
    """Print the figures, and return whether every difference is explained."""
    streams = [_reads(seed) for seed in range(count)]
    with tempfile.TemporaryDirectory() as directory:
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", directory, PEER]
        subprocess.run(install, check=True)
        script = shutil.copy(Path(__file__).with_name("peer.mjs"), directory)
        given = "".join(json.dumps([read.hex() for read in reads]) + "\n" for reads in streams)
        output = subprocess.check_output(["node", script], input=given.encode())
    events, explained, unexplained = 0, 0, []
    for reads, line in zip(streams, output.splitlines(), strict=True):
        ours, theirs, data = _ours(reads), _theirs(line), b"".join(reads)
        events += len(ours[0])
        if ours == theirs:
            continue
        if data.startswith(MISREAD_BOM) and theirs == _ours([data.replace(MISREAD_BOM, b"\n", 1)]):
            explained += 1
        else:
            unexplained.append(f"{reads}\n  ours:   {ours}\n  theirs: {theirs}")
    print("| Peer | Streams | Events | Differences by a leading `ï»¿` | Other differences |")
    print("|---|---|---|---|---|")
    print(f"| `{PEER}` | {count:,} | {events:,} | {explained:,} | {len(unexplained):,} |")
    print(*sorted(unexplained, key=len)[:5], sep="\n")
    return not unexplained
