"""The `dfexplore` command. It exits with 0 on success, 1 on an error and 2 on wrong usage."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from dfexplore import __version__
from dfexplore.cli import explain, lab
from dfexplore.errors import Error


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit code."""
    parser = _parser()
    options, others = parser.parse_known_args(argv)
    if others and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    options.jupyter = others
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has → and µ
    try:
        status = options.run(options)
        sys.stdout.flush()
        return status or 0
    except Error as error:
        from dfexplore.views.markup import printable  # a name in a file must not steer a terminal

        print("dfexplore:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Python flushes once more on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="dfexplore", description="See and understand operator fusion.")
    parser.add_argument("--version", action="version", version=f"dfexplore {__version__}")
    parser.set_defaults(run=lambda _: parser.print_help())
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, words: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=words, description=words, allow_abbrev=False)

    lab.add_options(command("lab", "Open the course, or a model, in JupyterLab."))
    explain.add_options(command("explain", "Print which operators share a kernel, and why."))
    doctor = command("doctor", "List the devices, try a kernel, and say what to mend.")
    doctor.set_defaults(run=_doctor)
    return parser


def _doctor(_: argparse.Namespace) -> int:
    from dfexplore.runtime import doctor

    diagnosis = doctor()
    print(diagnosis)
    return 0 if diagnosis.ok else 1
