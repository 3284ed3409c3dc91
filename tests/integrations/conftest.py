from tests.dialects.conftest import rig, scripted

__all__ = ["rig", "scripted"]
