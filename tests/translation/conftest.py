from tests.replies.conftest import always, script

__all__ = ["always", "script"]
