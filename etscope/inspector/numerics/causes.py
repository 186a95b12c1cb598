"""Why the first tensor to diverge did. Each rule names its cause only on evidence; the first that has some wins."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics.checks import Check, working_nodes
from etscope.inspector.numerics.doubt import UNRELATED_DB, InputDoubt
from etscope.inspector.numerics.hypotheses import other_layouts, overflowing_node, reproduces
from etscope.inspector.numerics.result import Cause, Origin, Status
from etscope.inspector.numerics.weights import compare_weights
from etscope.ops import kinds
from etscope.program.overlaps import overlaps
from etscope.program.state import mutable_buffers
from etscope.support.caller import hint

INPUT = "input"  # In the `op` column, where no layer is at fault.
_CAPTURE_TENSORS = "Capture its tensors (`etscope run --tensors all`) to see which."


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause | None
    explanation: str  # With the remedy.


@dataclass(frozen=True, kw_only=True)
class Failure:
    profile: Profile
    checks: list[Check]
    doubt: InputDoubt

    @property
    def model(self) -> MethodModel:
        return self.profile.models[self.doubt.run.reference.method]


def diagnose(failure: Failure) -> tuple[list[Check], Diagnosis | None]:
    """The checks come back with the blame moved, where it is not the layer's that shows the error."""
    checks = failure.checks
    first = next((check for check in checks if check.row.status in (Status.DIVERGED, Status.INPUTS_DIFFER)), None)
    if first is None:
        return checks, None
    if diagnosis := _input_layout(failure, first) or _other_inputs_than_saved(failure, first):
        return _blaming_the_inputs(failure, first), diagnosis
    if first.has_diverged and _may_be_another_runs(failure, first):
        return [_excused(check) if check.has_diverged else check for check in checks], None
    first = next((check for check in checks if check.has_diverged), None)
    if first is None:
        return checks, None
    diagnosis = next(filter(None, (rule(failure, first) for rule in _RULES)), None)
    if diagnosis is None and (suspect := _suspect_before(checks, first)):
        problem = f"Its output has an SNR of {suspect.row.local_snr_db:.1f} dB, and later layers magnify the error."
        blamed = suspect.changed(status=Status.DIVERGED, problem=problem)
        return [blamed if check is suspect else check for check in checks], Diagnosis(None, "")
    return checks, diagnosis or _unknown(failure, first)


def _excused(check: Check) -> Check:
    return check.changed(status=Status.INPUTS_DIFFER, local_snr_db=None).without_accumulated_error()


def _may_be_another_runs(failure: Failure, check: Check) -> bool:
    """Outputs that a trace logged, which have nothing to do with the inputs that were guessed for it."""
    run = failure.doubt.run
    is_unrelated = check.row.local_snr_db is not None and check.row.local_snr_db < UNRELATED_DB
    is_traced_output = check.row.origin is Origin.DEVICE and failure.doubt.shown.origin is not Origin.DEVICE
    return (
        run.inputs_are_guessed
        and is_traced_output
        and not run.saved_outputs
        and is_unrelated
        and not check.row.non_finite
    )


def _blaming_the_inputs(failure: Failure, first: Check) -> list[Check]:
    problem = "The device did not read the inputs that it was said to have."
    blamed = first.changed(op=INPUT, module=None, source=None, status=Status.DIVERGED, problem=problem)
    later = [
        _excused(check) if check.has_diverged and failure.doubt.inputs_of(check) else check for check in failure.checks
    ]
    return [blamed if check is first else changed for check, changed in zip(failure.checks, later, strict=True)]


def _suspect_before(checks: list[Check], output: Check) -> Check | None:
    """Where every layer passed and an output did not, the worst layer that rounding does not explain."""
    if output.row.instruction is not None or output.row.origin is Origin.EAGER:
        return None
    suspects = [check for check in checks if check.is_suspect and set(check.nodes) & set(output.nodes)]
    return min(suspects, key=lambda check: check.row.local_snr_db or 0.0, default=None)


def _input_layout(failure: Failure, check: Check) -> Diagnosis | None:
    doubt = failure.doubt
    is_from_device = doubt.shown.origin is Origin.DEVICE or check.row.origin is Origin.DEVICE
    if check.case is None or not is_from_device or check.is_departure or doubt.as_logged(check):
        return None
    for layout in other_layouts({name: doubt.run.inputs[name] for name in doubt.inputs_of(check)}):
        if reproduces(check.case, layout.inputs):
            return Diagnosis(
                Cause.INPUT_LAYOUT,
                f"The device's result is what the model gives if {layout.description}. The runtime takes an input's "
                "bytes as they lie, so lay it out as the example input was at export: `.contiguous()`, as a rule.",
            )
    return None


def _other_inputs_than_saved(failure: Failure, check: Check) -> Diagnosis | None:
    doubt = failure.doubt
    if not doubt.shown.inputs_are_certain or doubt.as_logged(check) is not False or _overlap(failure, check):
        return None
    return Diagnosis(
        None,
        f"The inputs that the device logged are not those saved with its outputs in {doubt.run.inputs_origin}. "
        "Check what happens to them between saving them and running the method.",
    )


def _initial_state(failure: Failure, check: Check) -> Diagnosis | None:
    doubt, method = failure.doubt, failure.model.method
    reference = doubt.run.reference
    buffers = [name for name in doubt.buffers_of(check) if reference.weights[name].any()]
    if check.case is None or check.row.origin is Origin.EAGER or not doubt.is_first_run or not buffers:
        return None
    if method is not None:
        unset = {each.tensor.type for each in mutable_buffers(method) if not each.has_initial_value}
        buffers = [name for name in buffers if reference.graph.types.get(name) in unset]
    zeroed = {name: torch.zeros_like(reference.weights[name]) for name in buffers}
    is_next_to_it = method is not None and not check.case.is_stretch  # Memory that nothing has set may hold anything.
    if not buffers or not (is_next_to_it or reproduces(check.case, zeroed)):
        return None
    names = ", ".join(reference.graph.weights[name] for name in buffers)
    return Diagnosis(
        Cause.INITIAL_STATE,
        f"The export dropped the initial value of {names}, as ExecuTorch does for every buffer that a method changes. "
        "Keep it with ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([NAME])]).",
    )


def _weights(failure: Failure, check: Check) -> Diagnosis | None:
    differing = compare_weights(failure.profile.capture, failure.model, failure.doubt.run.reference, check).differing
    if not differing:
        return None
    verb = "is" if len(differing) == 1 else "are"
    return Diagnosis(
        Cause.WEIGHTS,
        f"The program's {' and '.join(differing)} {verb} not the record's. "
        "Check that the program and the record are from one export, and which checkpoint it loaded.",
    )


def _overlap(failure: Failure, check: Check) -> Diagnosis | None:
    method, instruction = failure.model.method, check.row.instruction
    if method is None or check.row.origin is Origin.EAGER:
        return None
    found = [each for each in overlaps(method) if instruction is None or (each.instruction or 0) <= instruction]
    if not found:
        return None
    return Diagnosis(
        Cause.MEMORY_PLAN,
        f"Two live tensors overlap in the memory plan: instruction {found[0].instruction or 0} writes over a value "
        "that is still needed. `etscope memory` lists them, with the remedy.",
    )


def _overflow(failure: Failure, check: Check) -> Diagnosis | None:
    index = failure.model.source_graph
    node = overflowing_node(check.case) if check.case else None
    if node is None or index is None:
        return None
    place = replace(check.row, op=node.op, module=index.layer(node).module, source=index.layer(node).source).place
    return Diagnosis(
        Cause.OVERFLOW,
        f"Half precision overflows in {place}: it reaches sums above float16's largest number, 65,504. "
        "Keep that layer in float32, or scale its input down.",
    )


def _export(failure: Failure, check: Check) -> Diagnosis | None:
    if check.row.origin is Origin.EAGER:
        return Diagnosis(
            Cause.EXPORT,
            "The exported graph does not compute what the model does in eager PyTorch. Look for what torch.export "
            "fixes as it traces (Python state, random numbers, `torch.compiler.is_exporting`) and for custom passes.",
        )
    weights = compare_weights(failure.profile.capture, failure.model, failure.doubt.run.reference, check)
    if check.is_departure or check.row.instruction is None or not weights.are_the_same:
        return None
    if not failure.doubt.fails_on_replay(check):
        return None
    if changed := _changed_by_passes(failure.model, check):
        return Diagnosis(
            Cause.EXPORT,
            f"The export's transform passes removed or replaced {changed}, and the program is wrong there on the "
            "reference runtime too. Look at the pass that does it.",
        )
    return Diagnosis(
        Cause.EXPORT,
        "The program has the record's weights there, and is wrong on the reference runtime too, so lowering changed "
        "what it computes, unless the record is of another version of the model. Keep that layer out of the delegate, "
        "or write it with other ops.",
    )


def _changed_by_passes(model: MethodModel, check: Check) -> str | None:
    """The first of the check's nodes whose op is no longer under its handle."""
    before, after = model.source_graph, model.graph
    assert before is not None and after is not None
    for node in working_nodes(before, check.nodes):
        ops = {each.op for each in after.by_handle.get(node.handle or 0, ())}
        if node.op not in ops and node.operator not in kinds.COPIES:
            return f"the {node.op} in {before.layer(node).in_words() or 'the model'}"
    return None


def _kernel(failure: Failure, check: Check) -> Diagnosis | None:
    doubt, row = failure.doubt, check.row
    if check.is_departure:
        return Diagnosis(
            Cause.KERNEL,
            f"The device's {row.op} kernel at instruction {row.instruction} departs from its own payload, "
            "so no layer inside it is blamed.",
        )
    if row.origin is not Origin.DEVICE or not doubt.has_right_inputs(check) or _suspect_before(failure.checks, check):
        return None
    if row.instruction is not None and doubt.fails_on_replay(check) is False:
        return Diagnosis(
            Cause.KERNEL,
            "The device's kernel is wrong on right inputs: the same program is right on the reference runtime. "
            "Write that layer with other ops or give it to another backend, and report the kernel to its makers.",
        )
    # Only a call that etscope made itself is known to have had its inputs as they were saved.
    if doubt.shown.origin is Origin.REPLAY and failure.profile.capture.runtime:
        return Diagnosis(
            Cause.KERNEL,
            "The program is right on the reference runtime, so one of the device's kernels is wrong. "
            + _CAPTURE_TENSORS,
        )
    return None


def _unknown(failure: Failure, check: Check) -> Diagnosis:
    doubt = failure.doubt
    if doubt.shown.origin is not Origin.DEVICE and check.row.origin is Origin.DEVICE:
        also = "" if doubt.shown.inputs_are_certain else "; they also differ if its inputs did"
        return Diagnosis(
            None, f"Only the device's outputs are known, so no layer can be blamed{also}. {_CAPTURE_TENSORS}"
        )
    if failure.profile.capture.program is None:
        also = "" if doubt.has_right_inputs(check) else ", which may also be slightly different inputs"
        return Diagnosis(None, f"With the program{hint(' ({pte})')}, etscope can look for the cause{also}.")
    return Diagnosis(None, "")


_RULES: list[Callable[[Failure, Check], Diagnosis | None]] = [
    _initial_state,
    _weights,
    _overlap,
    _overflow,
    _export,
    _kernel,
]
