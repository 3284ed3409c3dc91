"""A Celery worker's tasks, on the Redis that `REDIS_URL` names."""

import os
import threading
from pathlib import Path

from celery import Celery

from resumable.server import Relay

app = Celery(broker=os.environ["REDIS_URL"])
relay = Relay(os.environ["REDIS_URL"], lease=5)


def rows(folder, mishap):
    """Ten rows. The first try meets its mishap after five."""
    with (runs := Path(folder, "runs")).open("a") as file:
        print(os.getpid(), file=file)
    for n in range(10):
        if n == 5 and len(runs.read_text().split()) == 1:
            mishap()
        yield f"row {n}"


@app.task(name="hangs", acks_late=True, reject_on_worker_lost=True)
def hangs(folder):
    whole = relay.publish("job", rows(folder, threading.Event().wait), owner=None)
    Path(folder, "result").write_text(str(whole))


@app.task(name="raises", autoretry_for=(ZeroDivisionError,), default_retry_delay=2)
def raises(folder):
    whole = relay.publish("job", rows(folder, lambda: 1 / 0), owner=None)
    Path(folder, "result").write_text(str(whole))
