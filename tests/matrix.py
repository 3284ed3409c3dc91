"""Run the tests on each Python that is supported, and with the oldest dependencies.

    make test-all [ONLY="3.10 3.14 oldest-dependencies"]

With micromamba, each Python is the newest patch release on conda-forge. Without it, it is the
newest on the PATH or in pyenv. Every floor comes from setup.cfg. Each run has a venv of its own,
`.venv-NAME`, which is built again when setup.cfg or the interpreter changes. This script needs only
the standard library.
"""

import configparser
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
SETUP = (ROOT / "setup.cfg").read_text("utf-8")
NEWEST_MINOR = 14


def installed(minor):
    """The interpreters of this minor version, such as "3.12", that may be on this machine."""
    if shutil.which("micromamba"):
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        home = cache / "resumable-pythons" / minor
        action = ["update" if home.exists() else "create", "-y", "-q", "-p", home]
        channel = ["--override-channels", "-c", "conda-forge"]
        subprocess.run(["micromamba", *action, *channel, f"python={minor}"], check=True)
        return [home / "bin/python"]
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    folders = [*os.get_exec_path(), *pyenv.glob("versions/*/bin")]
    return filter(None, (shutil.which(f"python{minor}", path=folder) for folder in folders))


def newest(minor):
    """The patch number and path of the newest interpreter that runs, or `None`."""
    found = []
    for path in installed(minor):
        # A pyenv shim fails when its version is not the selected one.
        code = "import sys; print(sys.version_info.micro)"
        if patch := subprocess.run([path, "-c", code], capture_output=True).stdout:
            found.append((int(patch), path))
    return max(found, default=None)


def floors(config):
    """A pin for each requirement of the package and its tests that has a lower bound."""
    extras = config["options.extras_require"]
    lists = [config["options"]["install_requires"], *(extras[x] for x in extras if x != "bench")]
    bounds = re.findall(r"^([\w.-]+)\s*>=\s*([\d.]+)", "\n".join(lists), re.MULTILINE)
    return sorted({f"{name}=={version}" for name, version in bounds})


def prepare(name, python, version, pins):
    venv = ROOT / f".venv-{name}"
    stamp, wanted = venv / ".installed", f"{python} {version}\n{SETUP}"
    if not stamp.exists() or stamp.read_text("utf-8") != wanted:
        subprocess.run([python, "-m", "venv", "--clear", venv], check=True)
        install = [venv / "bin/pip", "install", "--quiet", "-e", ".[dev]", *pins]
        subprocess.run(install, cwd=ROOT, check=True)
        stamp.write_text(wanted, "utf-8")
    return venv


def run(name, minor, pins):
    try:
        if not (found := newest(minor)):
            return f"Python {minor} is neither on the PATH nor in pyenv"
        version, python = f"{minor}.{found[0]}", found[1]
        print(f"\n== {name}: Python {version}", *pins, flush=True)
        venv = prepare(name, python, version, pins)
    except subprocess.CalledProcessError:
        return "could not be installed"
    tests = subprocess.run([venv / "bin/pytest", "-n", "3", "--dist", "worksteal"], cwd=ROOT)
    return f"{'FAILED' if tests.returncode else 'passed'} on Python {version}"


def main(names):
    config = configparser.ConfigParser()
    config.read_string(SETUP)
    oldest = config["options"]["python_requires"].removeprefix(">=")
    minors = [f"3.{n}" for n in range(int(oldest.removeprefix("3.")), NEWEST_MINOR + 1)]
    runs = {minor: (minor, []) for minor in minors}
    runs["oldest-dependencies"] = oldest, floors(config)
    if unknown := set(names) - set(runs):
        sys.exit(f"No run is named {', '.join(sorted(unknown))}. There are: {', '.join(runs)}.")
    results = {name: run(name, *runs[name]) for name in names or runs}
    print()
    for name, result in results.items():
        print(f"{name}: {result}")
    sys.exit(not all(result.startswith("passed") for result in results.values()))


if __name__ == "__main__":
    main(sys.argv[1:])
