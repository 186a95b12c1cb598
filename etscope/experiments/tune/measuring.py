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
from etscope.experiments.programs import with_manifest
from etscope.experiments.tune import recipe
from etscope.experiments.tune.accuracy import Accuracy, Floor, Outputs
from etscope.experiments.tune.plans import INT8_TABLE, STATIC, PrecisionPlan
from etscope.experiments.tune.simulation import Simulation
from etscope.experiments.tune.subject import TunableModel
from etscope.extensions.extensions import Extensions
from etscope.inspector.attribution.failures import name_layers
from etscope.inspector.attribution.profile import ALL_RUNS, Profile, join
from etscope.inspector.memory.weights import weight_table
from etscope.inspector.regression.gate import only_time
from etscope.inspector.regression.limits import ChangeLimits
from etscope.lowering.eager import EagerCall, run_eagerly
from etscope.lowering.expectations import Expectations
from etscope.lowering.export import Export
from etscope.lowering.failures import describe
from etscope.lowering.recipes import Recipe
from etscope.ops import kinds
from etscope.program.failures import RunError, describe_instruction
from etscope.program.reader import read_program
from etscope.runtime.signature import flatten
from etscope.support import progress
from etscope.support.notes import EMULATED_TIMES, NoteCode, with_code
from etscope.targets.capturing import RunSettings, Step, capture_runs
from etscope.targets.executorch.imports import quietly
from etscope.targets.job import Call, Instance, Job, Target
from etscope.tensors.data import TensorData
from etscope.tensors.torch_bridge import to_torch
from etscope.workflows.executorch_lowering import lower_with_executorch
from etscope.workflows.lowered_files import files_in

_PAIRING_SECONDS = 15
_RUNS = 20
_NO_TABLES = (
    "Embeddings stay in float, since the recipe cannot lower quantized ones. "
    "ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True) lets it."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasuredPlan:
    """An exported and measured plan. Its time, in ms, is an earlier program's times a ratio from paired runs."""

    name: str
    plan: PrecisionPlan
    profile: Profile
    manifest: Manifest
    accuracy: Accuracy
    time: float
    bytes: int
    layer_share: Mapping[str, float]  # Of the time.
    layer_bytes: Mapping[str, int]
    conversion_share: float  # In a static export. A dynamic layer's conversion is part of its own time.

    @property
    def checks_ir(self) -> bool:
        return not with_code(self.manifest.notes, NoteCode.IR_CHECK_OFF)


class PlanMeasurer:
    def __init__(
        self,
        subject: TunableModel,
        own_recipe: Recipe | None,
        floor: Floor,
        target: Target,
        extensions: Extensions,
        scratch: Path,
    ) -> None:
        self._subject = subject
        self._recipe = own_recipe
        self._samples = subject.samples
        self._floor = floor
        self._target = target
        self._extensions = extensions
        self._scratch = scratch
        self._fastest: MeasuredPlan | None = None
        self.exports = 0
        with progress.working("Exporting"), _exporting("the model"):
            self._has_tables = self._can_lower_tables()
            self.simulation = Simulation(subject.program, self._samples.calls[0], has_tables=self._has_tables)
        self._layer_by_module = self.simulation.layer_by_module()
        self._expected = self._eager(self._samples.held_out)

    def measure(self, name: str, plan: PrecisionPlan, *, gives_ranges: bool = False) -> MeasuredPlan:
        """Export and measure a plan. Raise ExportError or ExecutionError if ExecuTorch cannot do it."""
        self.exports += 1
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        with progress.working(f"Exporting {name}"), _exporting(name):
            calibration = [self._samples.calls[number] for number in self._samples.calibration]
            module = recipe.quantized(self._subject.program, calibration, plan.by_layer)
            if gives_ranges:
                self.simulation.take_ranges(module)
            example = tuple(flatten(self._subject.original.example_inputs))
            exported = recipe.exported_with(module, example, self._subject.bounds, channels_last=plan.channels_last)
            notes = self._lower(exported, folder)
        del module, exported
        files = files_in(folder)
        assert files.program is not None
        files = replace(files, name=name, program=replace(files.program, name=f"the program of {name}"))
        try:
            measured = self._measured(name, plan, files, folder)
            measured = replace(measured, manifest=replace(measured.manifest, notes=notes))
        except RunError as error:
            raise name_layers(error, files) from error
        self._fastest = min(self._fastest or measured, measured, key=lambda candidate: candidate.time)
        return measured

    def notes(self) -> list[str]:
        device = self._fastest.manifest.device if self._fastest else None
        notes: list[str] = [EMULATED_TIMES] if device and device.is_emulated else []
        return notes if self._has_tables else [*notes, _NO_TABLES]

    def _lower(self, exported: Any, folder: Path) -> list[str]:
        export = Export({self._subject.method: exported}, Expectations(examples=[]))
        return lower_with_executorch(folder, export, ["xnnpack"], self._recipe)[1]

    def _can_lower_tables(self) -> bool:
        """Whether the recipe gives a quantized embedding its own kernel. Lowering a tiny one shows that."""
        graph = self._subject.program.graph
        if self._recipe is None or not graph.find_nodes(op="call_function", target=torch.ops.aten.embedding.default):
            return True
        folder, ids = Path(tempfile.mkdtemp(dir=self._scratch)), (torch.arange(2),)
        table = torch.export.export(torch.nn.Sequential(torch.nn.Embedding(4, 8)), ids)
        try:
            self._lower(torch.export.export(recipe.quantized(table, [ids], {"0": INT8_TABLE}), ids), folder)
        except ExportError:
            return False
        method = read_program(folder / names.PROGRAM).methods[self._subject.method]
        instructions = range(len(method.instructions))
        return any("embedding_byte" in describe_instruction(method, number) for number in instructions)

    def ratio(self, base: Profile, new: Profile) -> tuple[float, float]:
        """Return the base's time, and the ratio of the new one's to it."""
        inputs = self._samples.calls[self._samples.held_out[0]]
        plan = comparing.ComparePlan(
            inputs=inputs, methods=[self._subject.method], gate=only_time(ChangeLimits()), time_limit=_PAIRING_SECONDS
        )
        total = comparing.run_comparison([base, new], self._target, plan).methods[0]
        assert total.base_time is not None and total.ratio is not None
        return total.base_time, total.ratio

    def _measured(self, name: str, plan: PrecisionPlan, files: CaptureFiles, folder: Path) -> MeasuredPlan:
        assert files.program is not None
        accuracy = self._floor.measure(self._outputs(files, folder), self._expected, self._samples.held_out)
        steps = [Step(self._subject.method, self._samples.calls[self._samples.held_out[0]])]
        settings = RunSettings(runs=_RUNS, extensions=self._extensions)
        traced, manifest = capture_runs(self._target, files, steps, settings, folder)
        profile = join(read_capture(with_manifest(traced, manifest), ReadSettings()), self._extensions)
        # A busy machine slows float and int8 unequally, so the partner is the fastest yet, as the most alike.
        partner = self._fastest
        base_time, ratio = self.ratio(partner.profile if partner else profile, profile)

        layer_times = profile.layer_times(profile.select(ALL_RUNS))[0]
        conversions = [
            site for site in layer_times.sites if site.role == "conversion" or site.operator in kinds.QUANTIZATION
        ]
        if STATIC not in plan.by_layer.values():
            conversions = []
        layer_share: Any = Counter()
        for site in set(layer_times.sites).difference(conversions):
            layer_share[self._layer_by_module.get(site.layer.module or "")] += layer_times.share([site])
        layer_bytes: Any = Counter()
        for row in weight_table(profile, None).rows:
            layer_bytes[self._layer_by_module.get(row.module or "")] += row.bytes
        return MeasuredPlan(
            name=name,
            plan=plan,
            profile=profile,
            manifest=manifest,
            accuracy=accuracy,
            time=partner.time * ratio if partner else base_time,
            bytes=sum(len(blob.data) for blob in (files.program, *files.data)),
            layer_share=layer_share,
            layer_bytes=layer_bytes,
            conversion_share=layer_times.share(conversions),
        )

    def _outputs(self, files: CaptureFiles, folder: Path) -> list[Outputs]:
        assert files.program is not None
        instance = Instance(program=files.program, data=files.data)
        calls = [
            Call(instance=instance, method=self._subject.method, inputs=self._samples.calls[number], keeps_outputs=True)
            for number in self._samples.held_out
        ]
        outcome = self._target.run(Job(calls=calls, extensions=self._extensions, description="Measuring"), folder)
        returned = (outcome.calls[call].outputs or [] for call in calls)
        return [[to_torch(output) for output in outputs if isinstance(output, TensorData)] for outputs in returned]

    def _eager(self, numbers: Sequence[int]) -> list[Outputs]:
        method = self._subject.method
        calls = [EagerCall(method=method, inputs=self._samples.calls[number]) for number in numbers]
        results = run_eagerly({method: self._subject.model}, {method: self._subject.original}, calls)
        return [[output for output in call.outputs if torch.is_tensor(output)] for call in results]


@contextmanager
def _exporting(what: str) -> Iterator[None]:
    try:
        with quietly(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except EtscopeError:
        raise
    except Exception as error:
        remedy = "`etscope profile` with ExecuTorch's runtime must work on the model first."
        raise ExportError(what, f"it cannot be exported: {describe(error).reason}", remedy) from error
