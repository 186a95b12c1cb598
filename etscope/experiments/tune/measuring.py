"""Export a plan with ExecuTorch, and measure it on the target."""

import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from etscope.capture import names
from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest
from etscope.capture.opening import ReadSettings, read_capture
from etscope.errors import EtscopeError, ExportError
from etscope.experiments.compare import session as comparing
from etscope.experiments.tune import recipe
from etscope.experiments.tune.accuracy import Accuracy, Floor, Outputs
from etscope.experiments.tune.plans import STATIC, Plan
from etscope.experiments.tune.samples import Samples
from etscope.experiments.tune.simulation import Simulation
from etscope.extensions.extensions import Extensions
from etscope.files import atomic
from etscope.files.blob import Blob, open_blob
from etscope.inspector.attribution.failures import name_layers
from etscope.inspector.attribution.profile import ALL_RUNS, Profile, join
from etscope.inspector.memory.weights import weight_table
from etscope.inspector.regression.limits import DEFAULT_LIMITS
from etscope.inspector.time.typical_run import typical_runs
from etscope.inspector.triage.context import Context
from etscope.ops import kinds
from etscope.program.failures import RunError
from etscope.runtime.signature import flatten
from etscope.support import progress
from etscope.support.notes import EMULATED_TIMES
from etscope.targets.capturing import RunSettings, Step, capture_runs
from etscope.targets.executorch.imports import quietly
from etscope.targets.job import Call, Instance, Job, Target
from etscope.tensors.data import TensorData
from etscope.tensors.torch_bridge import to_torch
from etscope.workflows.refusals import recording_refusals

_PAIRING_SECONDS = 15
_RUNS = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class Measured:
    """Times are in ms, and comparable: each is an earlier program's, times a ratio from paired runs."""

    name: str
    plan: Plan
    profile: Profile
    manifest: Manifest
    accuracy: Accuracy
    time: float
    bytes: int
    layer_share: Mapping[str, float]  # Of the time.
    layer_bytes: Mapping[str, int]
    conversion_share: float  # In a static export. A dynamic layer's conversion is part of its own time.
    constant_share: float


class Bench:
    def __init__(
        self, model: Any, samples: Samples, floor: Floor, target: Target, extensions: Extensions, scratch: Path
    ) -> None:
        self._model = model
        self._samples = samples
        self._floor = floor
        self._target = target
        self._extensions = extensions
        self._scratch = scratch
        self._fastest: Measured | None = None
        self.exports = 0
        with progress.working("Exporting"), _exporting("the model"):
            self.simulation = Simulation(model, samples.calls[0])
        self._layer_by_module = self.simulation.layer_by_module()
        self._expected = self._eager(samples.held_out)

    def measure(self, name: str, plan: Plan, *, gives_ranges: bool = False) -> Measured:
        """Raises ExportError or ExecutionError if ExecuTorch cannot do this plan."""
        self.exports += 1
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        with progress.working(f"Exporting {name}"), _exporting(name), recording_refusals():
            calibration = [self._samples.calls[number] for number in self._samples.calibration]
            model = recipe.quantized(self._model, calibration, plan.by_layer, fold=plan.fold)
            if gives_ranges:
                self.simulation.take_ranges(model)
            options = {"fold": plan.fold, "channels_last": plan.channels_last}
            program = recipe.lowered(model, calibration[0], plan.by_layer, **options)
            with atomic.writing_to(self._scratch):
                recipe.save(program, folder)
        del model, program
        files = CaptureFiles(
            name=name,
            program=replace(open_blob(folder / names.PROGRAM), name=f"the program of {name}"),
            record=open_blob(folder / names.RECORD),
        )
        try:
            measured = self._measured(name, plan, files, folder)
        except RunError as error:
            raise name_layers(error, files) from error
        self._fastest = min(self._fastest or measured, measured, key=lambda each: each.time)
        return measured

    def notes(self) -> list[str]:
        """On whose time it is."""
        device = self._fastest.manifest.device if self._fastest else None
        return [EMULATED_TIMES] if device and device.is_emulated else []

    def ratio(self, base: Profile, new: Profile) -> tuple[float, float]:
        """The base's time, and the new one's over it."""
        inputs = self._samples.calls[self._samples.held_out[0]]
        plan = comparing.Plan(inputs=inputs, limits=DEFAULT_LIMITS, time_limit=_PAIRING_SECONDS)
        total = comparing.run_comparison([base, new], self._target, plan).methods[0]
        assert total.base_time is not None and total.ratio is not None
        return total.base_time, total.ratio

    def _measured(self, name: str, plan: Plan, files: CaptureFiles, folder: Path) -> Measured:
        assert files.program is not None
        accuracy = self._floor.measure(self._outputs(files.program, folder), self._expected, self._samples.held_out)
        steps = [Step("forward", self._samples.calls[self._samples.held_out[0]])]
        settings = RunSettings(runs=_RUNS, extensions=self._extensions)
        traced, manifest = capture_runs(self._target, files, steps, settings, folder)
        with_manifest = replace(traced, manifest=Blob(names.MANIFEST, memoryview(manifest.to_json().encode())))
        profile = join(read_capture(with_manifest, ReadSettings()), self._extensions)
        # A busy machine slows float and int8 unequally, so the partner is the likeliest to be alike: the fastest yet.
        partner = self._fastest
        base_time, ratio = self.ratio(partner.profile if partner else profile, profile)

        typical = typical_runs(profile, profile.select(ALL_RUNS))[0]
        context = Context(profile=profile, typical=typical, on_each_clock={})
        conversions = [
            each for each in typical.sites if each.role == "conversion" or each.operator in kinds.QUANTIZATION
        ]
        if STATIC not in plan.by_layer.values():
            conversions = []
        layer_share: Any = Counter()
        for site in set(typical.sites).difference(conversions):
            layer_share[self._layer_by_module.get(site.layer.module or "")] += typical.share([site])
        layer_bytes: Any = Counter()
        for row in weight_table(profile, None).rows:
            layer_bytes[self._layer_by_module.get(row.module or "")] += row.bytes
        return Measured(
            name=name,
            plan=plan,
            profile=profile,
            manifest=manifest,
            accuracy=accuracy,
            time=partner.time * ratio if partner else base_time,
            bytes=len(files.program.data),
            layer_share=layer_share,
            layer_bytes=layer_bytes,
            conversion_share=typical.share(conversions),
            constant_share=typical.share([site for site in typical.sites if context.is_constant(site)]),
        )

    def _outputs(self, program: Blob, folder: Path) -> list[Outputs]:
        instance = Instance(program=program)
        calls = [
            Call(instance=instance, method="forward", inputs=self._samples.calls[number], keeps_outputs=True)
            for number in self._samples.held_out
        ]
        outcome = self._target.run(Job(calls=calls, extensions=self._extensions, description="Measuring"), folder)
        returned = (outcome.calls[call].outputs or [] for call in calls)
        return [[to_torch(each) for each in outputs if isinstance(each, TensorData)] for outputs in returned]

    def _eager(self, numbers: Sequence[int]) -> list[Outputs]:
        returned = (flatten(self._model(*self._samples.calls[number])) for number in numbers)
        return [[each for each in outputs if torch.is_tensor(each)] for outputs in returned]


@contextmanager
def _exporting(what: str) -> Iterator[None]:
    try:
        with quietly(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except EtscopeError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        remedy = "`etscope profile` with ExecuTorch's runtime must work on the model first."
        raise ExportError(what, f"it cannot be exported: {type(error).__name__}: {reason}", remedy) from error
