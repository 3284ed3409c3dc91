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


@pytest.fixture(params=["download", "open_url"])
def fetch(request, client, target):
    def read(url, **options):
        with client.open_url(url, **options) as file:
            return file.read()

    def download(url, **options):
        return client.download(url, target, **options).read_bytes()

    return download if request.param == "download" else read
