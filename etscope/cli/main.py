"""The `etscope` command. Errors are caught here, once."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from etscope import __version__
from etscope.cli.command import DebugOption, logging_to_stderr
from etscope.cli.output import say
from etscope.errors import EtscopeError
from etscope.files.streams import set_encodings, to_stdout
from etscope.support import progress
from etscope.support.garbage import collect_rarely
from etscope.support.termination import unwinding_on_sigterm

_GROUPS = {
    "Make a capture": "profile run demo",
    "Find what is slow": "inspect triage memory info bench",
    "Find what is wrong": "numerics bisect bundle verify",
    "Make it faster": "fix tune",
    "Keep it so": "compare diff check baseline history",
    "Show it": "report plot convert",
}
COMMANDS = " ".join(_GROUPS.values()).split()
_TAKE_A_COMMAND = ("profile", "fix")
ERROR_STATUS = 2  # 1 is a check that failed.

_log = logging.getLogger(__name__)


class _GroupedCommands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """List the commands by group, each with the whole first paragraph of its help."""
        width = max(map(len, COMMANDS))
        for heading, names in _GROUPS.items():
            with formatter.section(heading):
                summaries = {name: str(self.commands[name].help).partition("\n\n")[0] for name in names.split()}
                formatter.write_dl([(name.ljust(width), summary) for name, summary in summaries.items()])


def _print_version(wanted: bool) -> None:
    if wanted:
        to_stdout(f"etscope {__version__}\n")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
    debug: DebugOption = False,
) -> None:
    pass


def application(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        cls=_GroupedCommands,
        callback=_options,
        help="Profile and debug ExecuTorch models. Start with `etscope demo`.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        command = getattr(import_module(f"etscope.cli.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # The process is etscope's own.
        collect_rarely()
    set_encodings()
    with unwinding_on_sigterm(), logging_to_stderr():
        try:
            with progress.working("Working"):
                words, export_command = _split(list(sys.argv[1:] if arguments is None else arguments))
                named = [word for word in words[:1] if word in COMMANDS]  # Loading the others would only take time.
                application(named or COMMANDS)(words, prog_name="etscope", obj=export_command)
        except Exception as error:
            _log.debug("The command failed", exc_info=True)
            first, *details = _message(error)
            for line in (f"etscope: {first}", *details):
                say(line)
            sys.exit(ERROR_STATUS)


def _message(error: Exception) -> list[str]:
    if isinstance(error, EtscopeError):
        return error.lines()
    return [
        f"unexpected {type(error).__name__}: {error}. Run it again with --debug to see where, and please report it."
    ]


def _split(arguments: list[str]) -> tuple[list[str], list[str] | None]:
    """Split etscope's arguments from the export command after `--`, since the parser does not say where that was."""
    name = next((word for word in arguments if not word.startswith("-")), None)
    if name not in _TAKE_A_COMMAND or "--" not in arguments:
        return arguments, None
    place = arguments.index("--")
    return arguments[:place], arguments[place + 1 :]
