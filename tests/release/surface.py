"""Describe the public API as plain data, so that a release's can be stored and compared with today's."""

import inspect
import operator
import re

import typer.main

import etscope
from etscope.cli.main import application


def signatures(names):
    """For each dotted name under `etscope`, its parameters in order."""
    return {name: _parameters(operator.attrgetter(name)(etscope)) for name in names}


def _parameters(function):
    return [
        {
            "name": parameter.name,
            "kind": parameter.kind.name,
            "default": None if parameter.default is parameter.empty else repr(parameter.default),
        }
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]


def documented_functions(api_page):
    return re.findall(r"^- `([\w.]+)\(", api_page, re.MULTILINE)


def commands(group=None, prefix=""):
    """For each command, its arguments in order and each flag's default."""
    group = group or typer.main.get_command(application())
    found = {}
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            found |= commands(command, f"{prefix}{name} ")
            continue
        options = [each for each in command.params if each.param_type_name == "option"]
        found[prefix + name] = {
            "arguments": len(command.params) - len(options),
            "required": sorted(each.opts[0] for each in options if each.required),
            "flags": {flag: repr(each.default) for each in options for flag in each.opts},
        }
    return found
