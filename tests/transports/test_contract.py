import re
from pathlib import Path

import pytest

from resumable.testing.transport_contract import TransportContract

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


class TestOurTransports(TransportContract):
    pass


class TestTransportInTheManual(TransportContract):
    @pytest.fixture
    def transport(self):
        blocks = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
        [source] = [block for block in blocks if "class PlainTransport" in block]
        namespace = {}
        exec(source, namespace)
        return namespace["PlainTransport"]()
