from contextlib import ExitStack

import pytest

from resumable._replies import decide
from tests.dialects.support import TEXT
from tests.plain import support


@pytest.fixture(autouse=True)
def short_silence(monkeypatch):
    monkeypatch.setattr(decide, "SILENCE_SECONDS", support.SILENCE)


@pytest.fixture
def models():
    with ExitStack() as stack:
        yield lambda text=TEXT, **how: stack.enter_context(
            support.Model(text, diverge=False, **how)
        )


@pytest.fixture
def first(models):
    return models()


@pytest.fixture
def spare(models):
    return models()


@pytest.fixture(params=support.DOORS)
def post(request):
    """`post(server, api, body, **options)` makes a plain call, through each door in turn."""
    return support.poster(request.param)


@pytest.fixture
def call():
    """The same, through `http_client` alone, for rules that all doors share."""
    return support.poster(support.client)
