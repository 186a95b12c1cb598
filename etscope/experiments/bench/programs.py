"""The programs that a sweep runs, each with inputs of one size: a ready one, or a model's exports."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from etscope.capture.calls import NamedValues, SavedCall, read_calls
from etscope.capture.finding import CaptureFiles
from etscope.capture.origin import Revision, input_shapes
from etscope.experiments.bench.settings import ExportSetting
from etscope.experiments.programs import model_files
from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import Extensions
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.inspector import Inspector, profile_of
from etscope.targets.capturing import Step
from etscope.targets.choosing import Place
from etscope.targets.values import as_data
from etscope.tensors.data import TensorData
from etscope.workflows.steps import best_steps

_WHOLE_CALLS = (".npz", ".pt", ".pth")  # Other files hold one input each.


@dataclass(frozen=True, eq=False, kw_only=True)
class SizedProgram:
    label: str
    profile: Profile
    place: Place
    steps: Sequence[Step]
    eager: Sequence[SavedCall] = ()  # Eager PyTorch's outputs, if they are known for these steps.
    running_options: OptionValues = field(default_factory=dict)
    lowering_options: OptionValues = field(default_factory=dict)  # With their defaults, for each backend.
    notes: Sequence[str] = ()
    owner: Inspector | None = None  # An export's files last as long as this does.

    @property
    def shapes(self) -> str:
        return _shapes(self.steps)

    @property
    def files(self) -> CaptureFiles:
        files = self.profile.capture.files
        return replace(model_files(files), eager=files.eager if self.eager else None)

    @property
    def revision(self) -> Revision:
        return self.profile.capture.origin.revision.restated(None, None)


def ready_programs(
    profile: Profile, label: str, place: Place, inputs: Any, options: OptionValues
) -> Iterator[SizedProgram]:
    for source in _sources(inputs):
        steps, notes = best_steps(profile.capture, source, [])
        sizes = [steps] if source is None else _by_size(steps)
        eager = _eager(profile) if source is None else []
        for size in sizes:
            yield SizedProgram(
                label=label, profile=profile, place=place, steps=size, eager=eager, running_options=options, notes=notes
            )


def exports(model: Any, sizes: Sequence[Any], setting: ExportSetting, extensions: Extensions) -> Iterator[SizedProgram]:
    from etscope.workflows.profiling import profile

    plan = setting.plan
    lowering_options = {
        name: {key: option.default for key, option in getattr(backend, "options", {}).items()}
        | dict(plan.lowering_options.get(name, {}))
        for name, backend in zip(plan.backend_names, plan.backends, strict=True)
    }
    for inputs in sizes:
        place = {**vars(setting.place), "runtime": plan.runtime}
        inspector = profile(
            model,
            inputs,
            backends=plan.backends,
            backend_options=setting.options,
            runs=1,
            warmup=0,
            extensions=extensions,
            **place,
        )
        exported = profile_of(inspector)
        steps, _ = best_steps(exported.capture, None, [])
        yield SizedProgram(
            label=setting.label,
            profile=exported,
            place=Place(**place),
            steps=steps,
            eager=_eager(exported),
            running_options=plan.running_options,
            lowering_options=lowering_options,
            notes=exported.capture.notes,
            owner=inspector,
        )


def example_inputs(inputs: Any) -> list[Any]:
    """Return the inputs of each size, as a model's export takes them."""
    if isinstance(inputs, list) and inputs and all(isinstance(call, tuple | Mapping) for call in inputs):
        return inputs
    if not _paths(inputs):
        return [inputs]
    calls = [call.inputs for source in _sources(inputs) for call in read_calls(source).values()]
    return [
        {name: _tensor(value) for name, value in call.values.items()}
        if isinstance(call, NamedValues)
        else tuple(map(_tensor, call))
        for call in calls
    ]


def _tensor(value: Any) -> Any:
    from etscope.tensors.torch_bridge import to_torch

    return to_torch(value) if isinstance(value, TensorData) else value


def _sources(inputs: Any) -> list[Any]:
    paths = _paths(inputs)
    return paths if paths and all(path.lower().endswith(_WHOLE_CALLS) for path in paths) else [inputs]


def _paths(inputs: Any) -> list[str]:
    """Return the inputs' paths, or none if they are not files."""
    members = inputs if isinstance(inputs, list | tuple) else [inputs]
    return list(map(os.fspath, members)) if all(isinstance(member, str | os.PathLike) for member in members) else []


def _by_size(steps: Sequence[Step]) -> list[Sequence[Step]]:
    """Keep the first call of each size. Calls of several methods stay together, since they may share state."""
    if len({step.method for step in steps}) > 1:
        return [steps]
    first_of_size: dict[str, Sequence[Step]] = {}
    for step in steps:
        first_of_size.setdefault(_shapes([step]), [step])
    return list(first_of_size.values())


def _shapes(steps: Sequence[Step]) -> str:
    return "; ".join(input_shapes(SavedCall(step.method, as_data(step.inputs)) for step in steps).values())


def _eager(profile: Profile) -> list[SavedCall]:
    files = profile.capture.files
    has_saved_inputs = files.calls is not None and profile.capture.bundle is None
    return list(read_calls(files.eager, unnamed="out").values()) if files.eager and has_saved_inputs else []
