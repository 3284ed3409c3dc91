"""Cases of `download` and `open_url`."""

import hashlib
from pathlib import Path

import resumable
from tests.benchmarks.soak import content
from tests.benchmarks.soak.script import check


def files(client, url, script, directory):
    script.name = script.dice.choices(["download", "read through", "seek"], [2, 1, 1])[0]
    script.setting |= {"size": script.dice.randint(400_000, 900_000), "version": 0}
    if script.name == "download":
        _download(client, url, script, Path(directory, str(script.setting["case"])))
    else:
        _open_url(client, url, script)


def _orders(script, *, replacements):
    """Together these bring less than the whole file, so each replacement is met."""
    dice, rounds = script.dice, script.dice.randint(4, 16)
    replaced_after = dice.sample(range(rounds), replacements)
    for index in range(rounds):
        yield from script.setbacks()
        yield script.fault(body_bytes=dice.randint(2000, 15_000))
        if index in replaced_after:
            script.setting["version"] += 1
            yield script.fault(body_bytes=dice.randint(2000, 15_000))
    if script.chance(0.3):
        yield {"back": 1}


def _edition(script, version):
    return content.file(script.setting["case"], script.setting["size"], version)


def _download(client, url, script, path):
    replacements = script.dice.choices([0, 1, 2, 3], [4, 2, 1, 1])[0]
    last = _edition(script, replacements)
    digest = hashlib.sha256(last).hexdigest() if script.chance(0.3) else None
    options = script.follow(_orders(script, replacements=replacements))
    saved = client.download(url, path, sha256=digest, **options).read_bytes()
    path.unlink()
    check(saved == last, f"The {len(saved)} bytes saved are not the file's last version.")


def _open_url(client, url, script):
    dice, whole = script.dice, _edition(script, 0)
    seeks = script.name == "seek"
    # What was read cannot be taken back.
    script.expected = resumable.DivergedError if not seeks and script.chance(0.25) else None
    options = script.follow(_orders(script, replacements=int(bool(script.expected))))
    with client.open_url(url, **options) as file:
        for _ in range(8 if seeks else 0):
            at, size = file.seek(dice.randrange(len(whole))), dice.randint(1, 30_000)
            check(file.read(size) == whole[at : at + size], f"Wrong bytes at {at}.")
        at = file.seek(0)
        while piece := file.read(dice.randint(1, 50_000)):
            check(piece == whole[at : at + len(piece)], f"Wrong bytes at {at}.")
            at += len(piece)
    check(at == len(whole), f"Ended after {at} of {len(whole)} bytes.")
