"""A Redis server, or a primary and a replica under Sentinel."""

from contextlib import contextmanager

from tests.real.support.process import place


@contextmanager
def redis(*settings, sentinel=False):
    with place() as server:
        lines = ["bind 127.0.0.1", f"port {server.port}", *settings]
        lines += [] if sentinel else ['save ""', "repl-diskless-sync-delay 0"]
        (server.folder / "redis.conf").write_text("\n".join(lines) + "\n")
        with server.running(["redis-server", "redis.conf", *["--sentinel"] * sentinel]):
            yield server


def sentinel_for(primary, name):
    return redis(
        f"sentinel monitor {name} 127.0.0.1 {primary.port} 1",
        f"sentinel down-after-milliseconds {name} 1000",
        f"sentinel failover-timeout {name} 5000",
        sentinel=True,
    )
