"""A proxy that makes any supported model stream resumable."""

from resumable.server.gateway._app import Gateway

__all__ = ["Gateway"]
