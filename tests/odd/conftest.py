import warnings

import pytest

from resumable._core.retry import Budget
from tests.odd.stage import Stage


class NoWait:
    def wait(self, seconds):
        return False


@pytest.fixture(scope="session")
def stages():
    made = []
    yield made
    for stage in made:
        stage.close()


@pytest.fixture
def stage(stages, clean_environment, monkeypatch):
    """The one `Stage`, made once the environment has no proxies. It skips the gateway's waits."""
    sleep = Budget.sleep
    monkeypatch.setattr(Budget, "sleep", lambda budget, closed: sleep(budget, NoWait()))
    warnings.filterwarnings("ignore", "deprecated")  # The SDK says so of legacy completions.
    if not stages:
        stages.append(Stage())
    return stages[0]
