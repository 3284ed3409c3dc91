"""Makes the streams of a `requests.Session` survive cuts: `session.mount(prefix, Adapter())`."""

from resumable.integrations.requests._adapter import Adapter

__all__ = ["Adapter"]
