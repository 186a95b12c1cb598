"""What every command has: groups of options, `--debug`, messages in its own flags, and a guard on its inputs."""

import functools
import inspect
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from etscope.cli.output import say
from etscope.support.caller import Default, running_command

_LOG_FORMAT = "%(relativeCreated)7.0f ms %(name)s: %(message)s"
_EXPORT_COMMAND = "export_command"  # A parameter of this name gets the words after `--`, or None.
_etscope_log = logging.getLogger("etscope")


def _turn_on_log(wanted: bool) -> None:
    if wanted:
        _etscope_log.setLevel(logging.DEBUG)


DebugOption = Annotated[
    bool,
    typer.Option("--debug", callback=_turn_on_log, is_eager=True, help="Show the log, and the traceback of an error."),
]


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record) if _etscope_log.isEnabledFor(logging.DEBUG) else record.getMessage()
        for line in text.split("\n"):
            say(line)


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    handler = _TerminalHandler()
    handler.setFormatter(logging.Formatter(_LOG_FORMAT))
    level, propagates = _etscope_log.level, _etscope_log.propagate
    _etscope_log.addHandler(handler)
    _etscope_log.setLevel(logging.WARNING)
    _etscope_log.propagate = False  # ExecuTorch gives the root logger a handler of its own.
    try:
        yield
    finally:
        _etscope_log.removeHandler(handler)
        _etscope_log.setLevel(level)
        _etscope_log.propagate = propagates


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass parameter to typer as its fields, so that commands can share a set of options."""
    declared = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {arg.name: arg.annotation for arg in declared if is_dataclass(arg.annotation)}
    takes_a_command = any(arg.name == _EXPORT_COMMAND for arg in declared)
    plain = [arg for arg in declared if arg.name not in (*groups, _EXPORT_COMMAND)]
    parameters = [_keyword(arg.name, arg.annotation, arg.default) for arg in plain]
    for group in groups.values():
        parameters += [_keyword(field.name, field.type, field.default) for field in fields(group)]
    parameters += [_keyword("debug", DebugOption, False), _keyword("context", typer.Context)]

    @functools.wraps(function)
    def wrapper(*, debug: bool, context: typer.Context, **values: Any) -> None:
        with running_command({flag for parameter in context.command.params for flag in parameter.opts}):
            _refuse_to_replace_an_input(values)
            for parameter in parameters:  # The parser makes a plain number of a default.
                source = context.get_parameter_source(parameter.name)
                if isinstance(parameter.default, Default) and source and source.name == "DEFAULT":
                    values[parameter.name] = parameter.default
            for name, group in groups.items():
                values[name] = group(**{field.name: values.pop(field.name) for field in fields(group)})
            function(**values, **({_EXPORT_COMMAND: context.obj} if takes_a_command else {}))

    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _keyword(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _refuse_to_replace_an_input(values: Mapping[str, Any]) -> None:
    """Any argument may name a file that the command reads."""
    if (output := values.get("output")) and os.path.isfile(output):
        from etscope.files.ownership import require_not_an_input

        require_not_an_input(Path(output), [value for name, value in values.items() if name != "output"])
