"""What a reader must know of the runs that were checked."""

from collections.abc import Iterator, Sequence
from statistics import median

from etscope.capture.opening import Capture
from etscope.inspector.numerics.causes import INPUT
from etscope.inspector.numerics.logits import LogitAgreement, agreement_in_words, pooled
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import Cause, NumericsRow, Status, TensorOrigin
from etscope.inspector.numerics.verdict import JudgedRun
from etscope.support.caller import for_caller, hint
from etscope.support.wording import bisect_advice
from etscope.tensors.data import type_of

_FAR_BELOW_DB = 20.0  # Ten times the error of a typical layer.
_EXACT_DB = 150.0  # Stands for the infinite SNR of a layer with no error at all.
_SUSPECTS_NAMED = 3
_NEGLIGIBLE_NATS = 1e-9  # What float32 rounding gives.


def input_notes(checked: Sequence[JudgedRun]) -> Iterator[str]:
    """Say which runs were compared, and on what inputs."""
    numbers: dict[tuple[str, str], list[int]] = {}
    for judged in checked:
        run = judged.run
        if judged.had_other_inputs:
            yield (
                f"Run {run.number} of {run.reference.method} did not have the reference's inputs "
                f"({run.inputs_origin}), or else its very first kernel is wrong. So no layer is blamed for that, and "
                "accumulated errors are left out." + hint(" Pass the run's own inputs and outputs with {inputs}.")
            )
        else:
            types = ", ".join(str(type_of(value) or value) for value in run.inputs.values())
            origin = f"{run.inputs_origin} ({types})" if run.inputs_are_guessed and types else run.inputs_origin
            numbers.setdefault((run.reference.method, origin), []).append(run.number)
    for (method, origin), runs in numbers.items():
        if len(runs) == 1:
            yield f"Run {runs[0]} of {method} is compared on {origin}."
        else:
            yield f"Run {runs[0]} of {method} is compared on {origin}, and so are {len(runs) - 1} later ones."


def quantization_notes(checked: Sequence[JudgedRun]) -> Iterator[str]:
    references = {judged.run.reference for judged in checked}
    if any(node.is_quantization for reference in references for node in reference.graph.nodes):
        way = for_caller(command="`etscope numerics --quantization`", python="`quantization_error()`")
        yield (
            "The reference graph is itself quantized, so this checks the runtime against it; "
            f"{way} measures it against float."
        )


def suspect_notes(checked: Sequence[JudgedRun]) -> Iterator[str]:
    """Name the layers that pass, and are still far worse than their format and their neighbours explain."""
    rows = [row for judged in checked for row in judged.rows if row.status is Status.MATCH]
    others = [
        min(row.local_snr_db or 0.0, _EXACT_DB) for row in rows if row.instruction is not None and not row.is_suspect
    ]
    typical = median(others) if others else _EXACT_DB
    worst: dict[str, float] = {}
    for row in rows:
        if row.is_suspect and row.local_snr_db is not None and row.local_snr_db < typical - _FAR_BELOW_DB:
            worst[row.place] = min(row.local_snr_db, worst.get(row.place, typical))
    places = sorted(worst, key=worst.__getitem__)
    for place in places[:_SUSPECTS_NAMED]:
        yield (
            f"{place} passes, but its SNR of {worst[place]:.1f} dB is far below what rounding explains and what "
            "the other layers reach. The runtime may compute a slightly different function there."
        )
    if len(places) > _SUSPECTS_NAMED:
        yield f"The same holds for {len(places) - _SUSPECTS_NAMED} more layers; see their local_snr_db."


def logit_notes(rows: Sequence[NumericsRow]) -> Iterator[str]:
    """Pool the agreement over all runs in which the device gave logits."""
    measured = {
        (row.run, row.node): LogitAgreement(
            top1_agreement=row.top1_agreement, kl_divergence=row.kl_divergence, positions=row.positions
        )
        for row in rows
        if row.origin is TensorOrigin.DEVICE and row.top1_agreement is not None and row.kl_divergence is not None
    }
    agreement = pooled(list(measured.values()))
    if agreement and (agreement.top1_agreement < 1 or agreement.kl_divergence > _NEGLIGIBLE_NATS):
        yield f"Against the reference's logits, {agreement_in_words(agreement)}."


def near_zero_notes(rows: Sequence[NumericsRow]) -> Iterator[str]:
    if first := next((row for row in rows if row.is_near_zero), None):
        yield (
            f"The result of {first.place} is nearly zero on these inputs, and rounding alone explains its error, "
            "so SNRs from there on mean little. Other inputs would test it better."
        )


def non_finite_notes(rows: Sequence[NumericsRow]) -> Iterator[str]:
    first: dict[str, NumericsRow] = {}
    for row in rows:
        if row.non_finite:
            first.setdefault(row.non_finite, row)
    for kind, row in first.items():
        what = "NaN" if kind == "nan" else "infinity"
        also = "the reference does not" if row.reference_is_finite else "so does the reference"
        if row.instruction is None and not row.module:
            yield f"Output {row.output} has {what}; {also}."
        else:
            yield f"The first op to give {what} is {row.place}; {also}."


def next_step(first: NumericsRow | None, cause: Cause | None, capture: Capture, request: Request) -> str:
    """Where the device is wrong and no layer can be blamed, running parts of the program there can tell."""
    if first is None or first.run is None or first.origin is not TensorOrigin.DEVICE:
        return ""
    if first.op == INPUT or cause not in (None, Cause.KERNEL):
        return ""
    has_layer = first.module is not None and first.instruction is not None
    if has_layer or capture.runtime == "reference" or capture.program is None:
        return ""
    inputs = request.inputs
    given = inputs if isinstance(inputs, list) else [inputs]
    arguments = [("inputs", path) for path in given if isinstance(path, str)]
    device = capture.manifest.device if capture.manifest else None
    if device is None or device.name:
        arguments.append(("device", device.name if device else "WHERE"))
    return bisect_advice(capture.name, arguments)
