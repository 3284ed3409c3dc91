#!/bin/bash
# Run the tests on the Windows build of Python, under Wine. Arguments go to pytest.
# Needs Debian or Ubuntu on x86-64, micromamba, and about 2 GB. What is already there is left alone.
set -euo pipefail

cd "$(dirname "$0")/.."
version=3.11
home=${XDG_CACHE_HOME:-$HOME/.cache}/resumable-windows
python=$home/python-$version
export WINEPREFIX="$home/prefix" WINEARCH=win64 WINEDEBUG=-all
# No .NET, browser or debugger. numpy needs the C runtime that comes with Python, and not Wine's.
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe=;ucrtbase=n,b'
mkdir -p "$home"

if ! command -v wine >/dev/null || ! command -v x86_64-w64-mingw32-ld >/dev/null; then
    sudo=sudo
    [ "$(id -u)" != 0 ] || sudo=
    $sudo apt-get update
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        wine wine64 binutils-mingw-w64-x86-64
fi

if [ ! -e "$python.done" ]; then
    rm -rf "$python" "$home/uv"
    micromamba create -y -q -p "$home/uv" --override-channels -c conda-forge uv
    micromamba create -y -q -p "$python" --override-channels -c conda-forge \
        --platform win-64 "python=$version"
    # These are laid out for Linux, and Windows cannot tell `lib` from `Lib`.
    rm -rf "${python:?}/lib" "${python:?}/bin"
    # Wheels that are written in Rust need a DLL that Wine 8 lacks, for this one function.
    printf 'EXPORTS\nProcessPrng=advapi32.SystemFunction036\n' >"$home/random.def"
    x86_64-w64-mingw32-ld --shared -e 0 "$home/random.def" -o "$python/bcryptprimitives.dll"
    wine wineboot --init
    touch "$python.done"
fi

if ! cmp -s setup.cfg "$python/setup.cfg"; then
    "$home/uv/bin/uv" pip install --quiet --python-platform windows --python-version $version \
        --target "$python/Lib/site-packages" --reinstall-package resumable-http '.[dev]'
    # Only the entry points are wanted. The code comes from this clone.
    rm -rf "$python/Lib/site-packages/resumable" "$python/Lib/site-packages/pytest_resumable.py"
    cp setup.cfg "$python/setup.cfg"
fi
printf 'Z:%s\n' "$PWD" >"$python/Lib/site-packages/resumable.pth"

[ $# != 0 ] || set -- -n 2 --dist worksteal
# Python under Wine cannot start on every kind of file or terminal, but it can on pipes.
: | env -u PYTHONPATH wine "$python/python.exe" -m pytest "$@" 2>&1 | cat
