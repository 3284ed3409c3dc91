from tests.core.conftest import play  # noqa: F401 (a fixture)
from tests.transports.conftest import tls  # noqa: F401 (a fixture)
