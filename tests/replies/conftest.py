import pytest


@pytest.fixture
def script(serve):
    """`script(a, b)` answers one request with each handler. One more request fails the test."""
    return lambda *answers: serve(lambda exchange: answers[exchange.number](exchange))
