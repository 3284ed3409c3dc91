"""The real SDKs assemble exactly one valid message, wherever the stream is cut."""

import pytest

from resumable import Auto, Continuation, Restart
from resumable.testing import Cut, End
from tests.dialects.support import SHAPES, every_place
from tests.dialects.test_cuts import expected
from tests.integrations.support import APIS, Api

CASES = [
    *((api, shape, Auto()) for api in APIS for shape in ("text", "reasoning", "tools")),
    *((api, "blocks", Restart()) for api in ("openai_responses", "anthropic")),
    *((api, "tools", Continuation(prefill=True)) for api in ("openai_chat", "anthropic")),
]


@pytest.mark.parametrize(("api", "shape", "strategy"), CASES)
def test_sdk_gets_the_whole_reply(rig, api, shape, strategy):
    rig = rig(proxied=False, diverge=False, rechunk=strategy == Restart(), **SHAPES[shape])
    api = Api(api, rig.proxy.url, strategy=strategy)
    for place in every_place(rig):
        rig.plan((Cut if place % 2 else End)(events=place))
        assert api.final(shape) == expected(shape)


@pytest.mark.parametrize("expired", [False, True])
def test_sdk_gets_the_whole_background_response(rig, expired):
    rig = rig(proxied=False, expired=expired, **SHAPES["reasoning"])
    api = Api("openai_responses", rig.proxy.url)
    for place in every_place(rig):
        rig.plan(Cut(events=place + 1))
        assert api.final(background=True) == expected("reasoning")
        assert len(rig.model.generations) == 1


def test_sdk_gets_each_of_two_choices(rig):
    rig = rig(proxied=False, diverge=False)
    api = Api("openai_chat", rig.proxy.url)
    for place in every_place(rig):
        rig.plan(Cut(events=place))
        with api.resource.stream(model="m", messages=[{"role": "user", "content": "?"}], n=2) as s:
            choices = s.get_final_completion().choices
        want = [("assistant", c.joined("text"), "stop") for c in rig.model.generations[0].choices]
        assert [(c.message.role, c.message.content, c.finish_reason) for c in choices] == want
