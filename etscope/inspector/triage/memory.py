"""Rules about memory that a program wastes. These findings cost no time, so their share is 0."""

from collections.abc import Iterator

from etscope.etrecord.symbols import Symbols, input_names, shape_of, solve
from etscope.inspector.attribution.layer_times import LayerTimes
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.memory.plan import PlannedTensor, bytes_alive, tensors_by_arena
from etscope.inspector.memory.tied import tied_weights
from etscope.inspector.memory.weight_uses import first_uses, weight_uses
from etscope.inspector.time.run_sizes import largest_sizes
from etscope.inspector.time.work import upper_bounds
from etscope.inspector.triage.finding import Finding, FindingKind, FindingTopic
from etscope.ops import kinds
from etscope.support.wording import byte_size
from etscope.tensors.data import TensorType

_MIN_BYTES = 1_000_000
_MIN_SHARE_OF_WEIGHTS = 0.1
_MIN_BLOW_UP = 4  # An application has longer inputs than a short trace, so twice is no waste.


def find_weights_stored_twice(profile: Profile, runs: list[LayerTimes]) -> Iterator[Finding]:
    has_table = any(site.operator in kinds.EMBEDDINGS for layer_times in runs for site in layer_times.sites)
    if not has_table or profile.capture.program is None:
        return
    uses = weight_uses(profile.capture, [model for model in profile.models.values() if model.method])
    total = sum(use.bytes for use in first_uses(uses))
    for tied in tied_weights(uses):
        table, second = tied.embedding, tied.output_layer
        size = min(table.bytes or 0, second.bytes or table.bytes or 0)
        if size < max(_MIN_BYTES, _MIN_SHARE_OF_WEIGHTS * total):
            continue
        yield Finding(
            finding=FindingKind.STORED_TWICE,
            module=second.module,
            source=None,
            share=0.0,
            about=FindingTopic.MEMORY,
            bytes=size,
            evidence=f"Its weight, in {second.stored_in}, is a second copy of the embedding "
            f"{table.module or 'table'} ({byte_size(table.bytes or 0)}): {tied.evidence}.",
            advice="A delegate keeps its own copy. Quantize both to fewer bits, which `etscope tune` does with size as "
            "its aim. To store it once, keep that layer out of the delegate, which is much slower.",
            method=second.method,
            instruction=None,
            op=None,
        )


def find_blown_up_plans(profile: Profile, runs: list[LayerTimes]) -> Iterator[Finding]:
    for method in dict.fromkeys(layer_times.method for layer_times in runs):
        model = profile.models.get(method)
        if model and model.method and model.graph and (bounds := upper_bounds(model)):
            yield from _blown_up(profile, model, bounds, [times for times in runs if times.method == method])


def _blown_up(profile: Profile, model: MethodModel, bounds: Symbols, runs: list[LayerTimes]) -> Iterator[Finding]:
    assert model.graph is not None and model.method is not None
    graph = model.graph.graph
    inputs = [name for name in input_names(graph) if name in graph.symbolic_sizes]
    largest = largest_sizes(profile, runs, graph)
    used = largest or solve(graph, [(name, graph.types[name].shape) for name in inputs]) or {}

    # A planned tensor has only its bounds. It is one of the graph's values with those, and at worst the largest.
    needed: dict[str, int] = {}
    for name in graph.symbolic_sizes:
        at_bounds, as_used = shape_of(graph, name, bounds), shape_of(graph, name, {**bounds, **used})
        if at_bounds is not None and as_used is not None:
            dtype = graph.types[name].dtype
            key = str(TensorType(dtype, at_bounds)) + "*"
            needed[key] = max(needed.get(key, 0), TensorType(dtype, as_used).nbytes)
    arenas = tensors_by_arena(profile.capture.name, model).values()
    steps = len(model.method.instructions)
    peak = sum(bytes_alive(arena, steps).max() for arena in arenas)

    def bytes_needed(planned: PlannedTensor) -> int:
        return needed.get(planned.tensor, planned.bytes)

    least = sum(bytes_alive(arena, steps, bytes_needed).max() for arena in arenas)
    if peak < _MIN_BLOW_UP * least or peak - least < _MIN_BYTES:
        return
    tensors = [planned for arena in arenas for planned in arena]
    worst = max(tensors, key=lambda planned: planned.bytes - bytes_needed(planned))
    at_bounds_text, as_used_text = (
        ", ".join(str(list(shape_of(graph, name, {**bounds, **sizes}) or ())) for name in inputs)
        for sizes in (bounds, used)
    )
    whose = "largest that these runs had" if largest else "export's example (the runs' sizes are not known)"
    yield Finding(
        finding=FindingKind.DYNAMIC_BOUND,
        module=worst.module,
        source=worst.source,
        share=0.0,
        about=FindingTopic.MEMORY,
        bytes=int(peak - least),
        evidence=f"The plan holds {byte_size(peak)} at its peak, for inputs of up to {at_bounds_text}. The {whose}, "
        f"{as_used_text}, needs {byte_size(least)}. The largest tensor is {worst.tensor.rstrip('*')}.",
        advice="Lower the `max` of that torch.export.Dim to the largest size that the application needs.",
        method=model.name,
        instruction=worst.first_instruction,
        op=worst.op,
    )
