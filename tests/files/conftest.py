import pytest

from resumable import Client
from tests.files.support import no_wait


@pytest.fixture
def client(transport):
    """On each transport, with the default retry policy but for its sleeping."""
    return Client(transport=transport, retry=no_wait())


@pytest.fixture
def target(tmp_path):
    return tmp_path / "file.bin"
