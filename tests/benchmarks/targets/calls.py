"""The rows for one short call, written as the manual shows it, beside a peer's reused client."""

import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import openai

import resumable
from resumable.integrations.sdk import http_client
from tests.benchmarks.targets import readers
from tests.benchmarks.targets.row import Row, interleave

KEY = {"Authorization": "Bearer key"}
SHORT = [{"role": "user", "content": "Go on."}]
LONG = [
    {"role": ("user", "assistant")[n % 2], "content": f"Turn {n}. " + "lorem ipsum " * 166}
    for n in range(201)
]
"""About 400 KB."""


def generate(call, base):
    body = {"model": "m", "messages": SHORT}
    return lambda: list(call(f"{base}/chat/completions", json=body, headers=KEY))


def sdk(base, messages=SHORT, client=None):
    create = openai.OpenAI(base_url=base, api_key="key", http_client=client).chat.completions.create

    def read():
        chunks = create(model="m", messages=messages, stream=True)
        return [text for chunk in chunks if (text := chunk.choices[0].delta.content)]

    return read


def feed(reader, url):
    def read():
        items = []
        reader(url, items.append)
        return items

    return read


def download(url, path):
    return resumable.download(url, path).read_bytes()


def save_with_a_session(url, path):
    with readers.SESSION.get(url, stream=True) as response, path.open("wb") as file:
        file.writelines(response.iter_content(1 << 20))
    return path.read_bytes()


def cases(url, folder):
    """Each is the work, our call, the peer's name and call, the target ratio, and the rounds."""
    short, live, file = f"{url}/reply/50", f"{url}/live-reply/200", f"{url}/file/65536"
    events, live_events = f"{url}/chunked/50", f"{url}/live-feed/200"
    stock, alone, darkly = "an openai client", "the SDK alone", "launchdarkly-eventsource"
    by_client, path = partial(generate, readers.CLIENT.generate), Path(folder, "file")
    ours, theirs = partial(feed, readers.ours), partial(feed, readers.launchdarkly)
    module = generate(resumable.generate, short)
    yield "`resumable.generate()`, 50 tokens", module, stock, sdk(short), 0.25, 101
    saves = partial(download, file, path), "a requests session"
    yield (
        "`resumable.download()`, 64 KB",
        *saves,
        partial(save_with_a_session, file, path),
        1.5,
        101,
    )
    yield "`Client.generate()`, 50 tokens", by_client(short), stock, sdk(short), 0.22, 101
    yield "`Client.events()`, 50 events", ours(events), darkly, theirs(events), 1.3, 101
    yield "A live reply, 200 tokens 2 ms apart", by_client(live), stock, sdk(live), 0.45, 15
    yield "A live feed, the same", ours(live_events), darkly, theirs(live_events), 1.1, 15
    for work, base, messages, target, rounds in (
        ("`http_client()`, 50 tokens", short, SHORT, 0.51, 101),
        ("The same with a 400 KB conversation", short, LONG, 0.75, 31),
        ("`http_client()`, live", live, SHORT, 0.98, 15),
    ):
        yield work, sdk(base, messages, http_client()), alone, sdk(base, messages), target, rounds


def timed(call):
    started = time.process_time()
    result = call()
    return time.process_time() - started, result


def compare(work, ours, peer, theirs, target, rounds):
    """Both must give the same result."""
    runs = interleave({"ours": ours, "theirs": theirs}, rounds + 2, timed)
    results = [result for each in runs.values() for _, result in each]
    assert results[0] and all(result == results[0] for result in results), work
    mine, other = (median(cpu for cpu, _ in each[2:]) * 1000 for each in runs.values())
    ratio = mine / other
    goal, met = (f"{target}×", round(ratio, 2) <= target) if target else ("", None)
    return Row(work, f"{mine:.2f} ms", f"{peer}, {other:.2f} ms", goal, f"{ratio:.2f}×", met)


def calls(url):
    with tempfile.TemporaryDirectory() as folder:
        yield from (compare(*case) for case in cases(url, folder))
