"""The options that curl has too, and the library's options that they stand for."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import tenacity

from resumable._core.reader import Recovery
from resumable.cli import _values as values
from resumable.errors import UsageError
from resumable.wire.messages import TOKEN, Headers

MAX_INPUT_BYTES = 64 * 1024 * 1024

_ALWAYS_ON = (
    *("-N", "--no-buffer", "-L", "--location", "-S", "--show-error"),
    *("-f", "--fail", "--fail-with-body", "--compressed"),
)
_BODY_FLAGS = {
    ("-d", "--data"): "the body; @FILE and @- read it, without line breaks",
    ("--data-binary",): "the same, byte for byte",
    ("--data-raw",): "the same, with no special meaning for @",
    ("--json",): "a JSON body; @FILE and @- read it",
}


def add_request(parser: argparse.ArgumentParser) -> None:
    """Add the options that say what to send."""
    add = parser.add_argument_group("request, as in curl").add_argument
    add(
        "-H",
        "--header",
        action="append",
        default=[],
        metavar="'NAME: VALUE'",
        help="a header; 'NAME:' removes one, and @FILE reads several",
    )
    for flags, meaning in _BODY_FLAGS.items():
        add(*flags, action="append", default=[], metavar="DATA", help=meaning)
    add("-X", "--request", metavar="METHOD", help="GET by default, and POST with a body")
    add("-u", "--user", type=values.text, metavar="USER:PASSWORD", help="basic authentication")
    add(*_ALWAYS_ON, action="store_true", dest="always_on", help=argparse.SUPPRESS)


def add_transfer(parser: argparse.ArgumentParser) -> None:
    """Add the options that say where the data goes, and how long to keep trying."""
    add = parser.add_argument_group("transfer, as in curl").add_argument
    add("-o", "--output", type=values.path, metavar="FILE", help="write to this file")
    add("-m", "--max-time", type=values.seconds, metavar="SECONDS", help="give up after this long")
    add("--retry", type=values.count, metavar="N", help="give up after N retries without progress")
    add("-s", "--silent", action="store_true", help="report errors, but no recoveries or progress")


def request_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The library's options for `add_request`. Those that were not given are left out."""
    if arguments.request and not TOKEN.fullmatch(arguments.request):
        raise UsageError("-X takes an HTTP method, such as POST.")
    words = [*arguments.header, *arguments.data, *arguments.data_binary, *arguments.json]
    if words.count("@-") > 1:
        raise UsageError("Standard input can be read only once.")
    body, content_type = _body(arguments)
    headers = _headers(arguments.header)
    if content_type and "content-type" not in map(str.lower, headers):
        headers["Content-Type"] = content_type
    options = {"headers": headers, "data": body, "method": arguments.request}
    if arguments.user is not None:
        if ":" not in arguments.user:
            raise UsageError("-u takes USER:PASSWORD.")
        options["auth"] = tuple(arguments.user.split(":", 1))
    return {name: value for name, value in options.items() if value is not None}


def transfer_options(arguments: argparse.Namespace, say: Callable[[str], None]) -> dict[str, Any]:
    """The library's options for `add_transfer`."""

    def report(recovery: Recovery) -> None:
        wait = f" Waiting {recovery.delay:.0f} s." if recovery.delay >= 1 else ""
        say(f"{recovery}{wait}")

    options: dict[str, Any] = {"total_timeout": arguments.max_time}
    if not arguments.silent:
        options["on_recovery"] = report
    if arguments.retry is not None:
        options["retry"] = tenacity.Retrying(stop=tenacity.stop_after_attempt(arguments.retry + 1))
    return options


def read_text(name: str) -> str:
    """A text file, or standard input for `-`, without its byte order mark."""
    data = _read(name)
    try:
        return data.decode(json.detect_encoding(data))  # As `json.loads` reads bytes.
    except UnicodeError:
        raise UsageError(f"{_title(name)} is not text in UTF-8. Save it as UTF-8.") from None


def parse_json(text: str | bytes, source: str) -> Any:
    """Parse, or say where the mistake is."""

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not allowed")

    try:
        return json.loads(text, parse_constant=refuse)
    except (ValueError, RecursionError) as error:
        is_name = isinstance(text, str) and text.endswith(".json")
        hint = " To read a file, put @ before its name." if is_name else ""
        raise UsageError(f"{source} is not valid JSON: {error}.{hint}") from None


def _title(name: str) -> str:
    return "Standard input" if name == "-" else name


def _read(name: str) -> bytes:
    if not name or (name == "-" and not sys.stdin):
        raise UsageError("@ takes a file's name, or - with an open standard input.")
    with nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file:
        data = file.read(MAX_INPUT_BYTES + 1)
    if len(data) > MAX_INPUT_BYTES:
        raise UsageError(f"{_title(name)} is larger than the limit of {MAX_INPUT_BYTES:,} bytes.")
    return data


def _literal(word: str) -> bytes:
    return word.encode("utf-8", "surrogateescape")


def _text(word: str, flag: str) -> str:
    try:
        return read_text(word[1:]) if word.startswith("@") else values.text(word)
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"The value of {flag} {error}.") from None


def _body(arguments: argparse.Namespace) -> tuple[bytes | None, str | None]:
    bodies = arguments.json, arguments.data, arguments.data_binary, arguments.data_raw
    if sum(map(bool, bodies)) > 1:
        raise UsageError("Give the body with one of -d, --data-binary, --data-raw and --json.")
    if words := arguments.json:
        text = "".join(_text(word, "--json") for word in words)
        parse_json(
            text, _title(words[0][1:]) if words[0].startswith("@") else "The value of --json"
        )
        # The text is sent, not the parsed value, so that no number is rounded.
        return text.replace("\r\n", "\n").strip().encode(), "application/json"
    parts = [_literal(word) for word in arguments.data_raw]
    parts += [_read(w[1:]) if w.startswith("@") else _literal(w) for w in arguments.data_binary]
    parts += [_form_file(w[1:]) if w.startswith("@") else _literal(w) for w in arguments.data]
    return (b"&".join(parts), "application/x-www-form-urlencoded") if parts else (None, None)


def _form_file(name: str) -> bytes:
    return read_text(name).replace("\r", "").replace("\n", "").encode()


def _headers(words: list[str]) -> dict[str, str | None]:
    lines = []
    for word in words:
        text = _text(word, "-H")
        lines += text.split("\n") if word.startswith("@") else [text]
    fields, removed = [], []
    for line in filter(None, map(str.strip, lines)):
        name, colon, value = line.partition(":")
        if colon and value:
            fields.append((name.strip(), value.strip()))
        elif colon:
            removed.append(name.strip())
        elif line.endswith(";"):
            fields.append((line[:-1], ""))
        else:
            raise UsageError("-H takes 'Name: value', in quotes, and this one has no colon.")
    return {**dict.fromkeys(removed), **Headers(fields)}
