"""Read numbered lines by batches, and note each batch with its checkpoint: `URL DATABASE`."""

import json
import sqlite3
import sys

import tenacity

import resumable


def main(url, database):
    db = sqlite3.connect(database, timeout=60)
    last = db.execute("select checkpoint from batches order by rowid desc").fetchone()
    retry = tenacity.Retrying(wait=tenacity.wait_fixed(0.01))
    with resumable.events(
        url, framing="ndjson", resume_from=last and last[0], retry=retry
    ) as stream:
        for batch in stream.batches(size=5000):
            numbers = [event.json()["n"] for event in batch]
            assert numbers == list(range(numbers[0], numbers[0] + len(batch)))
            row = numbers[0], len(batch), json.dumps(stream.checkpoint())
            with db:
                db.execute("insert into batches values (?, ?, ?)", row)


if __name__ == "__main__":
    main(*sys.argv[1:])
