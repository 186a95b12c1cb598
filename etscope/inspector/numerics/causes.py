"""Find why a run's first wrong tensor is wrong. The first rule that has evidence for its cause wins."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch

from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.numerics.checks import TensorCheck, working_nodes
from etscope.inspector.numerics.facts import UNRELATED_DB, RunFacts
from etscope.inspector.numerics.hypotheses import other_layouts, output_layout, overflowing_node, reproduces
from etscope.inspector.numerics.result import Cause, Evidence, NumericsRow, Status, TensorOrigin
from etscope.ops import kinds
from etscope.program.overlaps import overlaps
from etscope.program.state import mutable_buffers
from etscope.support.caller import hint

INPUT = "input"  # In the `op` column, where no layer is at fault.
_CAPTURE_TENSORS = "Capture its tensors (`etscope run --tensors all`) to see which."


@dataclass(frozen=True)
class RunDiagnosis:
    cause: Cause | None = None
    explanation: str = ""  # With the remedy.
    blamed: tuple[TensorCheck, NumericsRow] | None = None  # Where the blame is not for the layer that shows the error.
    excused: frozenset[TensorCheck] = frozenset()  # They fail only because the run had other inputs.


Rule = Callable[[RunFacts, TensorCheck], RunDiagnosis | None]


def diagnose(facts: RunFacts) -> RunDiagnosis:
    first = next((check for check in facts.checks if check.has_diverged), None)
    for check, rules in ((first, _RULES_ON_INPUTS), (facts.first_firm_failure, _RULES_ON_LAYERS)):
        if check and (diagnosis := next(filter(None, (rule(facts, check) for rule in rules)), None)):
            return diagnosis
    return RunDiagnosis()


def _blaming_the_inputs(facts: RunFacts, first: TensorCheck, cause: Cause | None, explanation: str) -> RunDiagnosis:
    problem = "The device did not read the inputs that it was said to have."
    row = replace(first.row, op=INPUT, module=None, source=None, problem=problem)
    return RunDiagnosis(cause, explanation, (first, row), _failed(filter(facts.inputs_of, facts.checks)))


def _failed(checks: Iterable[TensorCheck]) -> frozenset[TensorCheck]:
    return frozenset(check for check in checks if check.has_diverged)


def _input_layout(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    is_from_device = facts.evidence is Evidence.TENSORS or check.row.origin is TensorOrigin.DEVICE
    if check.case is None or not is_from_device or check.is_departure or facts.as_logged(check):
        return None
    for layout in other_layouts({name: facts.run.inputs[name] for name in facts.inputs_of(check)}):
        if reproduces(check.case, layout.inputs):
            explanation = (
                f"The device's result is what the model gives if {layout.description}. The runtime takes an input's "
                "bytes as they lie, so lay it out as the example input was at export: `.contiguous()`, as a rule."
            )
            return _blaming_the_inputs(facts, check, Cause.INPUT_LAYOUT, explanation)
    return None


def _other_inputs_than_saved(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    if not facts.device.testimony.inputs_are_certain or facts.as_logged(check) is not False or _overlap(facts, check):
        return None
    explanation = (
        f"The inputs that the device logged are not those saved with its outputs in {facts.run.inputs_origin}. "
        "Check what happens to them between saving them and running the method."
    )
    return _blaming_the_inputs(facts, check, None, explanation)


def _other_inputs_than_guessed(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    """Outputs that a trace logged may have nothing to do with the inputs that were guessed for it."""
    run, row = facts.run, check.row
    is_unrelated = row.local_snr_db is not None and row.local_snr_db < UNRELATED_DB and not row.non_finite
    is_traced_output = (
        row.origin is TensorOrigin.DEVICE and facts.evidence is Evidence.OUTPUTS and not run.saved_outputs
    )
    if run.inputs_are_guessed and is_traced_output and is_unrelated:
        return RunDiagnosis(excused=_failed(facts.checks))
    return None


def _initial_state(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    method, reference = facts.model.method, facts.run.reference
    buffers = [name for name in facts.buffers_of(check) if reference.weights[name].any()]
    if check.case is None or check.row.origin is TensorOrigin.EAGER or not facts.is_first_run or not buffers:
        return None
    if method is not None:
        unset = {buffer.tensor.type for buffer in mutable_buffers(method) if not buffer.has_initial_value}
        buffers = [name for name in buffers if reference.graph.types.get(name) in unset]
    zeroed = {name: torch.zeros_like(reference.weights[name]) for name in buffers}
    is_next_to_it = method is not None and not check.case.is_stretch  # Memory that nothing has set may hold anything.
    if not buffers or not (is_next_to_it or reproduces(check.case, zeroed)):
        return None
    names = ", ".join(reference.graph.weights[name] for name in buffers)
    return RunDiagnosis(
        Cause.INITIAL_STATE,
        f"The export dropped the initial value of {names}, as ExecuTorch does for every buffer that a method changes. "
        "Keep it with ExecutorchBackendConfig(passes=[InitializedMutableBufferPass([NAME])]).",
    )


def _output_layout(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    is_delegates = check.row.instruction in facts.model.maps.delegates
    words = output_layout(check.case) if check.case and is_delegates else None
    if words is None:
        return None
    return RunDiagnosis(
        Cause.KERNEL if check.is_departure else Cause.EXPORT,
        f"The delegate call at instruction {check.row.instruction} computes the right numbers, and hands them over "
        f"{words}, where the program expects the plain order. Let the delegate take the op that reads them, or keep "
        "this layer out of it.",
    )


def _weights(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    differing = facts.weights(check).differing
    if not differing:
        return None
    capture = facts.profile.capture
    remedy = "Check that the program and the record are from one export, and which checkpoint it loaded."
    if capture.is_one_export:
        remedy = "Both files are from one export, so lowering spoiled them. Keep that layer out of the delegate."
    names = list(dict.fromkeys(weight.name for weight in differing))
    explanation = f"The program's {' and '.join(names)} {'is' if len(names) == 1 else 'are'} not the record's. {remedy}"
    user, index = differing[0].user, facts.model.source_graph
    if user is None or index is None or check.row.op != "delegate":
        return RunDiagnosis(Cause.WEIGHTS, explanation)
    layer = index.layer(user)
    return RunDiagnosis(
        Cause.WEIGHTS, explanation, (check, replace(check.row, module=layer.module, source=layer.source))
    )


def _overlap(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    method, instruction = facts.model.method, check.row.instruction
    if method is None or check.row.origin is TensorOrigin.EAGER:
        return None
    earlier = [
        overlap for overlap in overlaps(method) if instruction is None or (overlap.instruction or 0) <= instruction
    ]
    if not earlier:
        return None
    return RunDiagnosis(
        Cause.MEMORY_PLAN,
        f"Two live tensors overlap in the memory plan: instruction {earlier[0].instruction or 0} writes over a value "
        "that is still needed. `etscope memory` lists them, with the remedy.",
    )


def _overflow(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    index = facts.model.source_graph
    node = overflowing_node(check.case) if check.case else None
    if node is None or index is None:
        return None
    place = replace(check.row, op=node.op, module=index.layer(node).module, source=index.layer(node).source).place
    return RunDiagnosis(
        Cause.OVERFLOW,
        f"Half precision overflows in {place}: it reaches sums above float16's largest number, 65,504. "
        "Keep that layer in float32, or scale its input down.",
    )


def _export(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    if check.row.origin is TensorOrigin.EAGER:
        return RunDiagnosis(
            Cause.EXPORT,
            "The exported graph does not compute what the model does in eager PyTorch. Look for what torch.export "
            "fixes as it traces (Python state, random numbers, `torch.compiler.is_exporting`) and for custom passes.",
        )
    if check.is_departure or check.row.instruction is None or not facts.weights(check).are_the_same:
        return None
    if not facts.fails_on_replay(check):
        return None
    if changed := _changed_by_passes(facts.model, check):
        return RunDiagnosis(
            Cause.EXPORT,
            f"The export's transform passes removed or replaced {changed}, and the program is wrong there on the "
            "reference runtime too. Look at the pass that does it.",
        )
    if norm := _folded_norm(facts.model, check):
        return RunDiagnosis(
            Cause.EXPORT,
            f"Lowering folded the batch norm in {norm} into this layer, and the program is wrong there on the "
            "reference runtime too. Keep that norm out of the delegate.",
        )
    return RunDiagnosis(
        Cause.EXPORT,
        "The program has the record's weights there, and is wrong on the reference runtime too, so lowering changed "
        "what it computes, unless the record is of another version of the model. Keep that layer out of the delegate, "
        "or write it with other ops.",
    )


def _folded_norm(model: MethodModel, check: TensorCheck) -> str | None:
    """Name a batch norm after a linear layer. On a 3-D input it scales another dimension than the layer's features."""
    index = model.source_graph
    assert index is not None
    nodes = working_nodes(index, check.nodes)
    norms = [
        node for node in nodes if node.operator in kinds.BATCH_NORMS and len(index.output_types(node)[0].shape) == 3
    ]
    is_folded = norms and check.row.op == "linear"
    return (index.layer(norms[0]).in_words() or "the model") if is_folded else None


def _changed_by_passes(model: MethodModel, check: TensorCheck) -> str | None:
    """Name the first of the check's nodes whose op is no longer under its handle."""
    before, after = model.source_graph, model.graph
    assert before is not None and after is not None
    for node in working_nodes(before, check.nodes):
        ops = {successor.op for successor in after.by_handle.get(node.handle or 0, ())}
        if node.op not in ops and node.operator not in kinds.COPIES:
            return f"the {node.op} in {before.layer(node).in_words() or 'the model'}"
    return None


def _departure(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    explanation = (
        f"The device's {check.row.op} kernel at instruction {check.row.instruction} departs from its own payload, "
        "so no layer inside it is blamed."
    )
    return RunDiagnosis(Cause.KERNEL, explanation) if check.is_departure else None


def _magnified(facts: RunFacts, output: TensorCheck) -> RunDiagnosis | None:
    """Where every layer passed and an output did not, the worst layer that rounding does not explain is to blame."""
    if output.row.instruction is not None or output.row.origin is TensorOrigin.EAGER:
        return None
    suspects = [check for check in facts.checks if check.row.is_suspect and set(check.nodes) & set(output.nodes)]
    if not suspects:
        return None
    suspect = min(suspects, key=lambda check: check.row.local_snr_db or 0.0)
    problem = f"It has an SNR of {suspect.row.local_snr_db:.1f} dB, and later layers magnify the error."
    return RunDiagnosis(blamed=(suspect, replace(suspect.row, status=Status.DIVERGED, problem=problem)))


def _kernel(facts: RunFacts, check: TensorCheck) -> RunDiagnosis | None:
    row = check.row
    if row.origin is not TensorOrigin.DEVICE or not facts.has_right_inputs(check):
        return None
    if row.instruction is not None and facts.fails_on_replay(check) is False:
        return RunDiagnosis(
            Cause.KERNEL,
            "The device's kernel is wrong on right inputs: the same program is right on the reference runtime. "
            "Write that layer with other ops or give it to another backend, and report the kernel to its makers.",
        )
    # Only a call that etscope made itself is known to have had its inputs as they were saved.
    if facts.is_replayed and facts.profile.capture.runtime:
        right_here = "The program is right on the reference runtime, so one of the device's kernels is wrong."
        return RunDiagnosis(Cause.KERNEL, f"{right_here} {_CAPTURE_TENSORS}")
    return None


def _unknown(facts: RunFacts, check: TensorCheck) -> RunDiagnosis:
    if facts.evidence is not Evidence.TENSORS and check.row.origin is TensorOrigin.DEVICE:
        also = "" if facts.device.testimony.inputs_are_certain else "; they also differ if its inputs did"
        only_outputs = f"Only the device's outputs are known, so no layer can be blamed{also}."
        return RunDiagnosis(None, f"{only_outputs} {_CAPTURE_TENSORS}")
    if facts.profile.capture.program is None:
        also = "" if facts.has_right_inputs(check) else ", which may also be slightly different inputs"
        return RunDiagnosis(None, f"With the program{hint(' ({pte})')}, etscope can look for the cause{also}.")
    return RunDiagnosis()


_RULES_ON_INPUTS: list[Rule] = [_input_layout, _other_inputs_than_saved, _other_inputs_than_guessed]
_RULES_ON_LAYERS: list[Rule] = [
    _initial_state,
    _output_layout,
    _weights,
    _overlap,
    _overflow,
    _export,
    _departure,
    _magnified,
    _kernel,
    _unknown,
]
