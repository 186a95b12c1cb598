"""Every combination of the runtimes, backends and options that were asked for."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from etscope.errors import UsageError
from etscope.extensions.backend_rules import OptionValues, check_options
from etscope.extensions.extensions import Extensions
from etscope.support.caller import option
from etscope.targets.choosing import Place, target_at
from etscope.workflows.exporting import ExportPlan, plan_export

OptionSweeps = Mapping[tuple[str, str], Sequence[Any]]  # The values to try, by backend and option.


@dataclass(frozen=True)
class ExportSetting:
    """One way to export a model, for one runtime."""

    label: str
    plan: ExportPlan
    place: Place
    options: OptionValues


def export_settings(
    places: Sequence[Place], backends: Sequence[str], sweeps: OptionSweeps, extensions: Extensions
) -> list[ExportSetting]:
    """An option applies only where its backend does."""
    pairs = list(_places_and_backends(places, backends, sweeps))
    if unused := {backend for backend, _ in sweeps} - {name for _, names in pairs for name in names}:
        cause = f"options were given for {min(unused)}, which no setting uses"
        raise UsageError(option("backends"), cause, "Add that backend.")
    return [
        _export_setting(place, names, options, extensions)
        for place, names in pairs
        for options in combinations(names, sweeps)
    ]


def _places_and_backends(
    places: Sequence[Place], backends: Sequence[str], sweeps: OptionSweeps
) -> Iterator[tuple[Place, list[str]]]:
    swept_backends = "+".join(dict.fromkeys(backend for backend, _ in sweeps)) or "none"
    for place in places:
        if place.runtime is None and list(backends) == ["xnnpack"]:
            place = replace(place, runtime="executorch")
        is_executorch = target_at(place).runtime == "executorch"
        for choice in backends or ["xnnpack" if is_executorch else swept_backends]:
            names = [name for name in choice.split("+") if name != "none"]
            suits_the_runtime = not names or is_executorch == (names == ["xnnpack"])
            if suits_the_runtime or len(places) == 1:  # With one runtime, a wrong pair gets its error.
                yield place, names


def combinations(backends: list[str], sweeps: OptionSweeps) -> Iterator[dict[str, dict[str, Any]]]:
    keys = [(backend, name) for backend, name in sweeps if backend in backends]
    for values in itertools.product(*(sweeps[key] for key in keys)):
        options: dict[str, dict[str, Any]] = {}
        for (backend, name), value in zip(keys, values, strict=True):
            options.setdefault(backend, {})[name] = value
        yield options


def _export_setting(
    place: Place, backends: list[str], options: dict[str, dict[str, Any]], extensions: Extensions
) -> ExportSetting:
    if options.get("fused", {}).get("fuser") == "inductor":  # Asking for inductor implies permission to compile.
        options["fused"].setdefault("allow_compile", True)
    target = target_at(place)
    plan = plan_export(target.runtime, backends, options, extensions)
    target.check_options(plan.running_options)
    for lowering in plan.backends if options else ():
        execution = plan.extensions.find("execution", lowering.id)
        declared = {**lowering.options, **getattr(execution, "options", {})}
        check_options(lowering.name, declared, options.get(lowering.name, {}))
    label = " ".join([target.runtime, "+".join(backends) or "none", *option_words(options)])
    return ExportSetting(label, plan, place, options)


def option_words(options: OptionValues) -> list[str]:
    return [f"{name}={value}" for group in options.values() for name, value in group.items() if name != "allow_compile"]
