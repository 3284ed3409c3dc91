"""pytest fixtures for the test kit.

pytest imports this in every test run of every project that has the package installed. So it lives
outside the package, and imports nothing of it until a test asks for a fixture.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    import tenacity

    from resumable.testing import FakeModel, FlakyProxy

_PROXY_VARIABLES = ("http_proxy", "all_proxy")


@pytest.fixture
def resumable_flaky_proxy(_resumable_direct: None) -> Iterator[Callable[..., FlakyProxy]]:
    """Takes the arguments of `FlakyProxy`, and starts one that lasts until the test ends."""
    from resumable.testing import FlakyProxy

    with ExitStack() as proxies:

        def start(*arguments: Any, **options: Any) -> FlakyProxy:
            return proxies.enter_context(FlakyProxy(*arguments, **options))

        yield start


@pytest.fixture
def resumable_fake_model(_resumable_direct: None) -> Iterator[FakeModel]:
    """A running `FakeModel`. Set its attributes, such as `text`, to change what it says."""
    from resumable.testing import FakeModel

    with FakeModel() as model:
        yield model


@pytest.fixture
def resumable_no_wait() -> tenacity.Retrying:
    """The default retry policy, for `retry=`, except that it does not sleep."""
    from resumable.testing import no_wait

    return no_wait()


@pytest.fixture
def _resumable_direct(monkeypatch: pytest.MonkeyPatch) -> None:
    """A proxy from the environment could not reach servers on this machine."""
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    has_proxy = any(os.environ[name] for name in os.environ if name.lower() in _PROXY_VARIABLES)
    if has_proxy and exempt != "*":
        monkeypatch.setenv("no_proxy", f"{exempt},127.0.0.1" if exempt else "127.0.0.1")
