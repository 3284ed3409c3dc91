"""`resumable download`: save a file, going on from where an earlier run stopped."""

from __future__ import annotations

import argparse
import os
import re
import sys
from pathlib import Path, PureWindowsPath
from typing import Any
from urllib.parse import unquote

import resumable
from resumable._files.byte_range import ByteRange
from resumable._files.digest import Digest, parse_digest
from resumable._files.download import CONNECTIONS, is_finished
from resumable._files.remote import server_digest
from resumable._windows import is_reserved
from resumable.cli import _curl as curl
from resumable.cli import _values as values
from resumable.cli._output import Output, Warnings, one_line, say
from resumable.errors import UsageError

SUMMARY = "download a file, across cuts and across runs"

STRATEGIES = {"auto": None, "byte-range": ByteRange()}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Without -o, the file takes its name from the URL. -o - is standard output."
    add = parser.add_argument
    add("url", type=values.text, metavar="URL")
    add("--sha256", metavar="HEX", help="fail unless the file has this digest")
    add("--checksum", metavar="NAME:HEX", help="the same, by any hash; none skips the server's")
    add("--if-changed", action="store_true", help="keep a file that has the server's time and size")
    add("--connections", type=int, metavar="N", help=f"at most this many ({CONNECTIONS})")
    add("--until", choices=["eof"], help="a closed connection ends a file of unknown size")
    add("--strategy", choices=STRATEGIES, default="auto", help="byte-range also resends a POST")
    add("-O", "--remote-name", action="store_true", help=argparse.SUPPRESS)
    add("-C", "--continue-at", choices=["-"], help=argparse.SUPPRESS)
    curl.add_request(parser)
    curl.add_transfer(parser)


def run(arguments: argparse.Namespace) -> int:
    checksum = arguments.checksum
    if checksum and checksum.strip().lower() in ("none", "false"):
        checksum = False
    digest = parse_digest(arguments.sha256, checksum)
    bar = bool(sys.stderr and sys.stderr.isatty()) and not arguments.silent
    options = curl.request_options(arguments)
    options |= curl.transfer_options(arguments, _say_above_bar if bar else say)
    options["strategy"] = STRATEGIES[arguments.strategy]
    options["until"] = arguments.until and resumable.Until.EOF
    path = arguments.output
    if path is None or (path != "-" and os.path.isdir(path)):
        path = os.path.join(path or "", _name_from(arguments.url))
        if os.path.isfile(path) and is_finished(Path(path), digest):
            return 0
        # A file that the user did not name is replaced only if they asked to keep it up to date.
        if os.path.lexists(path) and not (arguments.if_changed and os.path.isfile(path)):
            raise UsageError(f"{path} exists. To replace it, name it with -o.")
    if path == "-" or (os.path.exists(path) and not os.path.isfile(path)):
        _pour(arguments.url, path, digest, options, trusts_server=checksum is not False)
        return 0
    with Warnings(say):  # Only the log tells of a wait for another download of the file.
        resumable.download(
            arguments.url,
            path,
            sha256=arguments.sha256,
            checksum=checksum,
            if_changed=arguments.if_changed,
            connections=arguments.connections,
            progress=bar,
            **options,
        )
    return 0


def _name_from(url: str) -> str:
    """The URL's last segment."""
    segments = re.split("[?#]", url.strip())[0].split("://")[-1].split("/")[1:]
    # Windows's rules know both kinds of slash, and drives.
    name = PureWindowsPath(unquote(segments[-1])).name if segments else ""
    if not name or name.startswith(".") or one_line(name) != name or is_reserved(name):
        raise UsageError("The URL does not end with a usable name for the file. Give one with -o.")
    return name


def _pour(
    url: str, path: str, expected: Digest | None, options: dict[str, Any], *, trusts_server: bool
) -> None:
    """A pipe or a device cannot be replaced at the end, so it gets the bytes as they come."""
    with Output(path) as out:
        if out.is_terminal:
            raise UsageError("A file's bytes could upset this terminal. Pipe them, or name a file.")
        with resumable.open_url(url, **options) as file:
            if trusts_server and not expected:
                expected = server_digest(file)
            found: Any = expected and expected.new_hash()
            while data := file.read1(1 << 20):
                if expected:
                    found.update(data)
                out.write_bytes(data)
            if expected and (error := expected.mismatch(found.hexdigest(), file.tell())):
                raise error.restate(f"{error.problem} Do not use what was written.")


def _say_above_bar(message: str) -> None:
    from tqdm import tqdm

    with tqdm.external_write_mode(file=sys.stderr):
        say(message)
