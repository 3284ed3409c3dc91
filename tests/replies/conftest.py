import pytest


@pytest.fixture
def script(serve):
    """`script(a, b)` answers one request with each handler. One more request fails the test."""
    return lambda *answers: serve(lambda exchange: answers[exchange.number](exchange))


@pytest.fixture
def always(serve):
    """`always(a, b)` is like `script`, but the last handler answers all later requests too."""
    return lambda *answers: serve(lambda x: answers[min(x.number, len(answers) - 1)](x))
