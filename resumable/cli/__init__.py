"""The `resumable` command.

A subcommand is one module here, and its name in `COMMANDS`. The module has `SUMMARY`,
`configure(parser)` and `run(arguments)`, which returns the exit status or raises a `StreamError`.
Every module is imported to build the parser, so optional dependencies are imported in `run`.
"""

from __future__ import annotations

import argparse
import difflib
import importlib
from collections.abc import Sequence
from typing import Any, NoReturn

from resumable._core.version import __version__
from resumable.cli import _failures as failures
from resumable.cli._output import abandon_stdout, say
from resumable.errors import StreamError, UsageError

COMMANDS = ["events", "chat", "download", "check", "proxy", "gateway", "demo"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and return the exit status. Errors are printed, not raised.

    Args:
        argv: The words after the program's name. The default is `sys.argv[1:]`.

    Example:
        >>> status = main(["download", url, "-o", "data.bin"])
    """
    try:
        arguments = _parse(argv)
        status: int = arguments.run(arguments)
    except KeyboardInterrupt:
        return failures.INTERRUPTED
    except BrokenPipeError:
        abandon_stdout()
        return failures.PIPE_CLOSED
    except (StreamError, OSError) as error:
        say(failures.describe(error))
        return failures.status_of(error)
    return status


class _Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, as every other error is."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation would change its meaning when an option is added.
        super().__init__(**settings, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        message = message.removeprefix("argument ").rstrip(".")
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="resumable", description="Read HTTP streams to their end across dropped connections."
    )
    parser.add_argument("--version", action="version", version=f"resumable {__version__}")
    parser.set_defaults(parser=parser, run=_list_commands)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}._{name}")
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        command.set_defaults(parser=command, run=module.run)
        module.configure(command)
    arguments, unknown = parser.parse_known_args(argv)
    if unknown:
        _refuse(arguments.parser, unknown)
    return arguments


def _list_commands(arguments: argparse.Namespace) -> int:
    arguments.parser.print_help()
    return failures.USAGE


def _refuse(parser: argparse.ArgumentParser, unknown: list[str]) -> NoReturn:
    """Report unknown arguments. Values are left out, since one may be part of a credential."""
    option = next((word for word in unknown if word.startswith("-")), None)
    if option is None:
        parser.error("too many arguments. Put quotes around a value that has spaces in it")
    name = option.partition("=")[0] if option.startswith("--") else option[:2]
    close = difflib.get_close_matches(name, parser._option_string_actions, 1, cutoff=0.7)
    parser.error(f"unknown option {name}" + (f" (did you mean {close[0]}?)" if close else ""))
