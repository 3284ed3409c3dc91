"""The speed targets, each measured beside the peers."""

from tests.benchmarks.targets import tls

tls.trust()  # Before any module of this package makes a client.
