"""Run the tests on the oldest Python, on the newest, and with the oldest dependencies.

    make test-all [ONLY="oldest-python newest-python oldest-dependencies"]

Every floor comes from setup.cfg. Each run has a venv of its own, `.venv-NAME`, which is built again
when setup.cfg or the interpreter changes. This script needs only the standard library.
"""

import configparser
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETUP = (ROOT / "setup.cfg").read_text("utf-8")
PROBE = "import sys; assert sys.implementation.name == 'cpython'; print(*sys.version_info[:3])"


def interpreters():
    """Each CPython on the PATH or in pyenv, by its version."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = {}
    for directory in [*map(Path, os.get_exec_path()), *pyenv.glob("versions/*/bin")]:
        for path in directory.glob("python3*"):
            if re.fullmatch(r"python3(\.\d+)?", path.name) and os.access(path, os.X_OK):
                # A pyenv shim fails when its version is not the selected one.
                probe = subprocess.run([path, "-c", PROBE], capture_output=True)
                if probe.returncode == 0:
                    found.setdefault(tuple(map(int, probe.stdout.split())), path)
    return found


def floors(config):
    """A pin for each requirement of the package and its tests that has a lower bound."""
    extras = config["options.extras_require"]
    lists = [config["options"]["install_requires"], *(extras[x] for x in extras if x != "bench")]
    bounds = re.findall(r"^([\w.-]+)\s*>=\s*([\d.]+)", "\n".join(lists), re.MULTILINE)
    return sorted({f"{name}=={version}" for name, version in bounds})


def prepare(name, python, pins):
    venv = ROOT / f".venv-{name}"
    stamp, wanted = venv / ".installed", f"{python}\n{SETUP}"
    if not stamp.exists() or stamp.read_text("utf-8") != wanted:
        subprocess.run([python, "-m", "venv", "--clear", venv], check=True)
        install = [venv / "bin/pip", "install", "--quiet", "-e", ".[dev]", *pins]
        subprocess.run(install, cwd=ROOT, check=True)
        stamp.write_text(wanted, "utf-8")
    return venv


def run(name, python, pins):
    print(f"\n== {name}: {python}", *pins, flush=True)
    try:
        venv = prepare(name, python, pins)
    except subprocess.CalledProcessError:
        return "could not be installed"
    tests = subprocess.run([venv / "bin/pytest", "-n", "3", "--dist", "worksteal"], cwd=ROOT)
    return "FAILED" if tests.returncode else "passed"


def main(names):
    config = configparser.ConfigParser()
    config.read_string(SETUP)
    floor = tuple(map(int, config["options"]["python_requires"].removeprefix(">=").split(".")))
    found = interpreters()
    oldest = max((version for version in found if version[:2] == floor), default=None)
    runs = {
        "oldest-python": (oldest, []),
        "newest-python": (
            max((version for version in found if version >= floor), default=None),
            [],
        ),
        "oldest-dependencies": (oldest, floors(config)),
    }
    if unknown := set(names) - set(runs):
        sys.exit(f"No run is named {', '.join(sorted(unknown))}. There are: {', '.join(runs)}.")
    chosen = {name: runs[name] for name in names or runs}
    if not all(version for version, _ in chosen.values()):
        sys.exit(f"Python {floor[0]}.{floor[1]} is neither on the PATH nor in pyenv.")
    results = {name: run(name, found[version], pins) for name, (version, pins) in chosen.items()}
    print()
    for name, result in results.items():
        print(f"{name}, on Python {'.'.join(map(str, chosen[name][0]))}: {result}")
    sys.exit(any(result != "passed" for result in results.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
