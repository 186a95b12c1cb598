"""The job that makes a capture: warm-up, timed runs, and one more run for tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from etscope.capture.calls import SavedCall, encode_calls
from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest
from etscope.capture.origin import Revision, input_shapes, revision_of
from etscope.errors import UsageError
from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.blob import Blob
from etscope.program.failures import RunError
from etscope.program.model import Program
from etscope.program.reader import read_program
from etscope.program.state import is_stateful
from etscope.support.caller import option
from etscope.targets.job import Call, Instance, Job, Target, Tracing
from etscope.targets.machine import Machine
from etscope.targets.values import as_data

_TRACING_OF_TENSORS = {"off": None, "outputs": Tracing.OUTPUTS, "all": Tracing.TENSORS}


@dataclass(frozen=True)
class Step:
    """One call of a run."""

    method: str
    inputs: Any


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    runs: int = 20
    warmup: int = 3
    tensors: str = "off"
    backend_options: OptionValues = field(default_factory=dict)
    extensions: Extensions = NO_EXTENSIONS
    revision: Revision = field(default_factory=revision_of)

    def __post_init__(self) -> None:
        if self.tensors not in _TRACING_OF_TENSORS:
            remedy = f"Choose one of {', '.join(_TRACING_OF_TENSORS)}."
            raise UsageError(option("tensors"), f"{self.tensors} is not known", remedy)
        if self.runs < 1:
            raise UsageError(option("runs"), f"{self.runs} runs are too few", "Give 1 or more.")
        if self.warmup < 0:
            raise UsageError(option("warmup"), f"{self.warmup} runs are not possible", "Give 0 or more.")


class CaptureError(RunError):
    """A RunError with the `files` that caused it: the program, its record and weights, and the inputs."""

    files: CaptureFiles

    @classmethod
    def of(cls, error: RunError, files: CaptureFiles) -> "CaptureError":
        capture_error = cls(error.subject, error.cause, error.remedy)
        capture_error.failure = error.failure
        capture_error.files = files
        return capture_error


def capture_runs(
    target: Target, model: CaptureFiles, steps: Sequence[Step], settings: RunSettings, scratch: Path
) -> tuple[CaptureFiles, Manifest]:
    """Return `model` with the files of its runs added, and their manifest. One run is all of `steps`, in order."""
    assert model.program is not None
    timed = Instance(
        program=model.program, data=model.data, tracing=Tracing.TIMES, backend_options=settings.backend_options
    )
    kept = saved_runs(read_program(model.program), steps, settings)
    calls = []
    for turn in range(settings.warmup + settings.runs):
        calls += calls_of_run(timed, steps, keeps_outputs=turn < kept, is_warmup=turn < settings.warmup)
    untraced = []
    if target.is_own_process and target.runs_any_job:
        # The untraced instance runs first in its process, so that the peak memory is its own.
        plain = replace(timed, tracing=Tracing.OFF)
        for turn in range(settings.warmup + settings.runs):
            untraced += calls_of_run(plain, steps, is_warmup=turn < settings.warmup)
    instances = [timed]
    if tracing := _TRACING_OF_TENSORS[settings.tensors]:
        # Tensors get a new instance, so that a stateful method starts as the reference does.
        instances.append(replace(timed, tracing=tracing))
        calls += calls_of_run(instances[-1], steps)

    try:
        outcome = target.run(Job(calls=[*untraced, *calls], extensions=settings.extensions), scratch)
    except RunError as error:
        raise CaptureError.of(error, replace(model, calls=inputs_file(steps))) from error

    results = [outcome.instances[instance] for instance in instances]
    saved = [
        SavedCall(call.method, as_data(call.inputs), outcome.calls[call].outputs or [])
        for call in calls
        if call.keeps_outputs
    ]
    files = replace(
        model,
        traces=[result.trace for result in results if result.trace],
        debug_buffer=results[-1].debug_buffer,
        calls=encode_calls(saved),
    )
    options = {"warmup": settings.warmup, "tensors": settings.tensors, "backend_options": results[0].backend_options}
    methods = [step.method for step in steps]
    manifest = manifest_of(
        target,
        outcome.machine,
        saved,
        settings.revision,
        options,
        run_methods=methods * settings.runs,
        tensor_methods=methods if tracing else [],
        untraced_seconds=[outcome.calls[call].seconds for call in untraced if not call.is_warmup],
        memory=outcome.instances[untraced[0].instance].memory if untraced else None,
    )
    return files, manifest


def manifest_of(
    target: Target,
    machine: Machine,
    calls: Sequence[SavedCall],
    revision: Revision,
    options: Mapping[str, Any],
    **facts: Any,
) -> Manifest:
    """Describe the capture that `target` made of `calls`. `facts` are the manifest's other fields."""
    return Manifest(
        runtime=target.runtime,
        cpu=machine.cpu,
        versions=machine.versions,
        device=machine.device,
        options={**options, "threads": machine.threads} if machine.threads else dict(options),
        input_shapes=input_shapes(calls),
        **asdict(revision),
        **facts,
    )


def saved_runs(program: Program, steps: Sequence[Step], settings: RunSettings) -> int:
    """Return how many runs, from the first warm-up on, have their inputs and outputs saved.

    It takes a second call of a method to show that state carries over. No run is added for that, since it might
    overfill a cache.
    """
    calls_one_twice = len({step.method for step in steps}) < len(steps)
    return min(2, settings.warmup + settings.runs) if is_stateful(program) and not calls_one_twice else 1


def inputs_file(steps: Sequence[Step]) -> Blob | None:
    """Encode the inputs as `etscope run --inputs` takes them. Return None if there are none."""
    calls = [SavedCall(step.method, as_data(step.inputs)) for step in steps]
    return encode_calls(calls) if any(call.inputs for call in calls) else None


def calls_of_run(
    instance: Instance, steps: Sequence[Step], *, keeps_outputs: bool = False, is_warmup: bool = False
) -> list[Call]:
    return [
        Call(
            instance=instance, method=step.method, inputs=step.inputs, keeps_outputs=keeps_outputs, is_warmup=is_warmup
        )
        for step in steps
    ]
