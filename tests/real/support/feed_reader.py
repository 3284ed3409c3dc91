"""Read a feed into SQLite by batches, until killed: `NAME URL OPTIONS DATABASE [CHECKPOINT]`.

Without a checkpoint file, the position is saved in the transaction of its rows.
"""

import json
import sqlite3
import sys

import tenacity

import resumable
from tests.real.support.feed_servers import SERVERS


def main(name, url, options, database, file=None):
    db = sqlite3.connect(database, timeout=60)
    (saved,) = db.execute("select max(checkpoint) from position").fetchone()
    start = {"checkpoint_file": file} if file else {"resume_from": saved}
    # Many cuts in a row fall inside ntfy's replay, and the default waits would add up to minutes.
    start["retry"] = tenacity.Retrying(wait=tenacity.wait_fixed(0.3))

    def save(batch):
        rows = [(row,) for event in batch for row in SERVERS[name].names(event.json())]
        with db:
            db.executemany("insert into rows values (?)", rows)
            db.execute("replace into position values (1, ?)", [json.dumps(stream.checkpoint())])

    with resumable.events(url, **json.loads(options), **start).open() as stream:
        save([])
        print("open", flush=True)
        for batch in stream.batches(size=20, wait=0.1):
            save(batch)


if __name__ == "__main__":
    main(*sys.argv[1:])
