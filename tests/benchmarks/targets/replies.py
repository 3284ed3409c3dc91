"""The rows for a model's reply."""

import openai

from tests.benchmarks import sdk_overhead
from tests.benchmarks.targets import server
from tests.benchmarks.targets.events import against_the_fastest, cpu_an_item
from tests.benchmarks.targets.readers import CLIENT
from tests.benchmarks.targets.row import OURS, Row

BODY = {"model": "m", "messages": [{"role": "user", "content": "Go on."}], "stream": True}
TOKENS = 10_000


def reply(url):
    sdk = openai.OpenAI(base_url=f"{url}/reply/{TOKENS}", api_key="k")

    def ours(base, take):
        with CLIENT.generate(f"{base}/chat/completions", json=BODY) as pieces:
            for text in pieces:
                take(text)

    def theirs(_, take):
        for chunk in sdk.chat.completions.create(**BODY):
            if text := chunk.choices[0].delta.content:
                take(text)

    expected = [server.token(n) for n in range(TOKENS)]
    cpu = cpu_an_item({OURS: ours, "openai SDK": theirs}, f"{url}/reply", expected)
    yield against_the_fastest("Reply text, one HTTP chunk a token", cpu, 8)


def drop_in(_):
    """Each row is the worst of the three APIs."""
    for pace, load in (("at once", (2000, 0, 15)), ("1 ms apart", (300, 0.001, 31))):
        costs = sdk_overhead.measure(*load)
        api = max(costs, key=lambda name: costs[name][1])
        alone, extra = costs[api][0] / load[0] * 1e6, costs[api][1]
        yield Row(
            f"Drop-in with no cut, tokens {pace}",
            f"{alone * (1 + extra):.0f} µs",
            f"the SDK alone ({api}), {alone:.0f} µs",
            "at most 15% more CPU",
            f"{extra:+.0%}",
            extra <= 0.15,
        )
