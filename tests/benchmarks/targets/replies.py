"""The rows for a model's reply."""

import openai

from tests.benchmarks.targets import server
from tests.benchmarks.targets.events import against_the_fastest, cpu_an_item
from tests.benchmarks.targets.readers import CLIENT
from tests.benchmarks.targets.row import OURS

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
