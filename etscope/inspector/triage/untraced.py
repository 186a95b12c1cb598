"""What a program alone shows: the ops that are not delegated, and why."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from etscope.etrecord.layers import Layer
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.triage.context import operator_name
from etscope.inspector.triage.delegation import DelegationRow
from etscope.inspector.triage.finding import Finding, FindingKind
from etscope.inspector.triage.reasons import Reason, reason_of
from etscope.ops import kinds
from etscope.program.dataflow import accesses, tensors_among
from etscope.program.model import KernelCall
from etscope.program.signature import method_named
from etscope.support.wording import byte_size, counted

NO_TRACE = "There is no trace, so ops are ranked by the bytes that they read, and not by time. `etscope run` makes one."


@dataclass(frozen=True, kw_only=True)
class _UndelegatedOp:
    op: str
    instruction: int
    layer: Layer
    bytes: int
    reason: Reason | None  # None if nothing is delegated, or if it is meant to run outside.


def untraced_triage(profile: Profile, method: str | None) -> tuple[list[Finding], list[DelegationRow]]:
    program = profile.capture.require_program("triage with no trace")
    findings: list[tuple[int, Finding]] = []
    rows: list[DelegationRow] = []
    for name in [method_named(program, method).name] if method else program.working_methods:
        model = profile.models[name]
        calls = list(_undelegated(profile, model))
        findings += _findings(model, calls)
        rows += _rows(model, calls)
    return [finding for _, finding in sorted(findings, key=lambda pair: -pair[0])], rows


def _undelegated(profile: Profile, model: MethodModel) -> Iterator[_UndelegatedOp]:
    assert model.method is not None
    backend = model.method.delegates[0].backend if model.method.delegates else None
    links = model.links({}).by_instruction
    for number, (call, access) in enumerate(zip(model.method.instructions, accesses(model.method), strict=True)):
        if not isinstance(call, KernelCall) or call.is_primitive:
            continue
        inputs = [tensor.type for tensor in tensors_among(model.method, access.sources)]
        link = links.get(number)
        is_refused = backend is not None and call.operator not in kinds.OPTIMIZED_OUTSIDE_DELEGATES
        nodes = link.nodes if link else []
        yield _UndelegatedOp(
            op=str(operator_name(call.operator)),
            instruction=number,
            layer=link.layer if link else Layer(),
            bytes=sum(tensor.nbytes for tensor in inputs),
            reason=reason_of(profile, model, call.operator, inputs, nodes, backend) if is_refused else None,
        )


def _findings(model: MethodModel, calls: list[_UndelegatedOp]) -> Iterator[tuple[int, Finding]]:
    """Yield each finding with the bytes that its ops read."""
    has_delegates = bool(model.method and model.method.delegates)
    groups = defaultdict(list)
    for call in calls:
        if call.reason or not has_delegates:
            groups[(call.op, call.reason.briefly) if call.reason else None].append(call)
    for group in groups.values():
        main, size = max(group, key=lambda call: call.bytes), sum(call.bytes for call in group)
        reason = main.reason
        subject = counted(len(group), f"{main.op} op" if reason else "op")
        evidence = f"{subject} outside any delegate, on {byte_size(size)}."
        finding = Finding(
            finding=FindingKind.FALLBACK if reason else FindingKind.NOTHING_DELEGATED,
            module=main.layer.module,
            source=main.layer.source,
            share=math.nan,
            advice=reason.advice(math.nan)
            if reason
            else "Lower with a partitioner, such as XnnpackPartitioner for CPUs.",
            evidence=f"{evidence} {reason.sentence}" if reason else evidence,
            method=model.name,
            instruction=main.instruction,
            op=main.op,
        )
        yield size, finding


def _rows(model: MethodModel, calls: list[_UndelegatedOp]) -> Iterator[DelegationRow]:
    handles = tuple(handle for number in model.maps.delegates for handle in model.maps.handles.get(number, ()))
    outside = {call.op: call for call in sorted(calls, key=lambda call: call.bytes)}
    undelegated = Counter(call.op for call in calls)
    commonest_first = [op for op, _ in undelegated.most_common()]
    delegated = Counter(node.op for node in (model.graph.nodes(handles) if model.graph else ()))
    for op in dict.fromkeys([*commonest_first, *delegated]):
        reason = outside[op].reason if op in outside else None
        yield DelegationRow(
            method=model.name,
            op=op,
            delegated=delegated[op],
            undelegated=undelegated[op],
            delegated_time=None,
            undelegated_time=None,
            unit="ms",
            share=math.nan,
            reason=reason.briefly if reason else None,
        )
