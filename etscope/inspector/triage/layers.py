"""Rules about layers that could run faster than they do."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from etscope.backends.events import HOST_CLOCK
from etscope.etdump.trace import JUMP_CALL
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.units import CYCLES
from etscope.inspector.time.work import Workload
from etscope.inspector.triage.context import MIN_LAYER_SHARE, MIN_SPREAD_SHARE, RuleContext, only_moves_data
from etscope.inspector.triage.finding import Finding, FindingKind
from etscope.ops import kinds
from etscope.ops.names import short_op
from etscope.support.wording import byte_size, listed
from etscope.tensors.data import TensorType

_OPERANDS = 3  # The data, the weights and the bias.
_MIN_MEASURABLE_SHARE = 0.005  # A briefer layer's speed is too uncertain to set the model's best.
_FAR_BELOW_BEST = 0.25
_DOMINANT_SHARE = 0.3
_DOMINANT_LEAD = 1.5  # Over the next layer, so that one of a few equals is not singled out.
_RIDGE = 10  # FLOPs for each byte. Below about this, a CPU waits for memory.
_MOSTLY_WEIGHTS = 0.8  # Of the bytes that a layer touches; quantizing its weights shrinks only those.
_CACHE_BYTES = 16 << 20  # Weights that fit a CPU's last cache are not read from memory in each run.
_SAVED_BY_INT8 = 0.5, 0.75  # Of the layer's time. Rounding the activations takes back some of the three quarters.
_TUNE = "`etscope tune` finds which layers can bear it."
_CHANNEL_MULTIPLE = 8
_PAD_CHANNELS = "Pad its channels with zeros to a multiple of 8, which keeps the outputs."
_NEEDS_TRAINING = (
    "Its shape suits the kernel badly, and another shape is another model. `etscope tune` tries int8 kernels."
)
_SHAPE_ADVICE_ELSEWHERE = (
    "Small or narrow tensors leave most of an accelerator idle. Merge it with a neighbour, if the two can be; "
    "channel counts like those of the efficient layers would make it another model."
)


@dataclass(frozen=True, kw_only=True)
class _Speed:
    """A layer's work per tick, with `data` as its first operand."""

    operations: float
    bytes: float
    data: TensorType


def find_float_kernels(context: RuleContext) -> Iterator[Finding]:
    weighted = [site for site in context.layer_times.sites if site.operator in kinds.WEIGHTED and site.inputs]
    in_float = [site for site in weighted if _runs_in_float(context, site)]
    nodes = context.graph.graph.nodes if context.graph else ()
    is_quantized = len(in_float) < len(weighted) or any(node.is_quantization for node in nodes)
    sites = [site for site in in_float if site not in context.claimed]
    if is_quantized and context.claim(sites, MIN_LAYER_SHARE):
        yield context.finding_about(
            FindingKind.FLOAT_KERNELS,
            sites,
            evidence=f"{context.list_ops(sites)} run in float in a quantized model.",
            advice="Extend the quantizer's configuration to these layers and make sure that they are delegated. "
            f"{_gain(context, [site for site in _memory_bound(context) if site in sites])}{_TUNE}",
        )


def find_memory_bound_layers(context: RuleContext) -> Iterator[Finding]:
    """Report each large layer alone, and then the rest together."""
    work = {site: amount for site, amount in _memory_bound(context).items() if site not in context.claimed}
    large = [site for site in work if context.layer_times.share([site]) >= _DOMINANT_SHARE / 2]
    for sites in (*([site] for site in large), [site for site in work if site not in large]):
        if not context.claim(sites, MIN_SPREAD_SHARE):
            continue
        moved = sum(work[site].bytes for site in sites)
        intensity = sum(work[site].flops for site in sites) / moved
        reads = "reads" if len(sites) == 1 else "read"
        yield context.finding_about(
            FindingKind.MEMORY_BOUND,
            sites,
            evidence=f"{context.list_ops(sites)} {reads} {byte_size(moved)} in each run, nearly all float weights, "
            f"with only {intensity:.2g} FLOPs for each byte.",
            advice=f"Quantize the weights. {_gain(context, sites)}{_TUNE}",
        )


def _memory_bound(context: RuleContext) -> dict[Site, Workload]:
    """Find the float layers whose time goes to reading weights. There are none if the weights all fit in a cache."""
    if context.profile.capture.runtime == "reference" or not context.sees_every_kernel:
        return {}
    bound = {
        site: work
        for site, work in context.work.work.items()
        if work
        and site.kind == "kernel"
        and site.operator in kinds.WEIGHTED
        and _runs_in_float(context, site)
        and work.flops <= _RIDGE * work.bytes
        and work.weight_bytes >= _MOSTLY_WEIGHTS * work.bytes
    }
    return bound if sum(work.weight_bytes for work in bound.values()) > _CACHE_BYTES else {}


def _gain(context: RuleContext, sites: list[Site]) -> str:
    share = context.layer_times.share(sites)
    if not share:
        return ""
    least, most = (part * share for part in _SAVED_BY_INT8)
    return f"In int8 there is a quarter as much to read, which should save {least:.0%} to {most:.0%} of a run. "


def find_slow_layers(context: RuleContext) -> Iterator[Finding]:
    """A layer far below the model's best in both arithmetic and memory traffic is limited by neither."""
    if any(site.name == JUMP_CALL for site in context.layer_times.sites):
        return  # In a branch or a loop, a site's time is not that of one call.
    on_host = context.layer_times.clock == HOST_CLOCK
    if len(context.layer_times.runs) == 1 and on_host and context.profile.units.ticks != CYCLES:
        return  # A stall would look the same.
    speeds = _speeds(context)
    if len(speeds) < 2:
        return
    best_operations = max(speed.operations for speed in speeds.values())
    best_bytes = max(speed.bytes for speed in speeds.values())
    arithmetic, traffic = ("GFLOP/s", "GB/s") if on_host else ("rate of arithmetic", "rate of memory traffic")
    for site, speed in speeds.items():
        compute = speed.operations / best_operations
        memory = speed.bytes / best_bytes
        efficiency = max(compute, memory)
        lost = context.layer_times.share([site]) * (1 - efficiency)
        if site in context.claimed or efficiency >= _FAR_BELOW_BEST or lost < MIN_LAYER_SHARE:
            continue
        context.claimed.add(site)
        yield context.finding_at(
            FindingKind.SLOW_FOR_SIZE,
            site,
            share=lost,
            evidence=f"{site.op} on {speed.data} reaches {compute:.0%} of the model's "
            f"best {arithmetic} and {memory:.0%} of its best {traffic}.",
            advice=_shape_advice(site) if on_host else _SHAPE_ADVICE_ELSEWHERE,
        )


def _shape_advice(site: Site) -> str:
    axis = 1 if site.operator in kinds.CONVOLUTIONS and not site.channels_last else -1
    channels = [tensor.shape[axis] for tensor in (*site.inputs[:1], *site.outputs[:1]) if len(tensor.shape) > 1]
    is_uneven = site.operator in kinds.WEIGHTED and any(count % _CHANNEL_MULTIPLE for count in channels)
    return _PAD_CHANNELS if is_uneven else _NEEDS_TRAINING


def find_dominant_layer(context: RuleContext) -> Iterator[Finding]:
    by_layer: dict[Hashable, list[Site]] = defaultdict(list)
    for site in context.layer_times.sites:
        if site.op and not site.role and not only_moves_data(site) and context.layer_times.typical[site]:
            by_layer[site if site.layer.module is None else (site.layer.module, site.layer.source)].append(site)
    if len(by_layer) < 2:
        return
    first, second, *_ = sorted(by_layer.values(), key=context.layer_times.share, reverse=True)
    next_share = context.layer_times.share(second)
    is_large_at_best = context.undisturbed.share(first) >= _DOMINANT_SHARE
    stands_out = is_large_at_best and context.layer_times.share(first) >= _DOMINANT_LEAD * next_share
    if not (stands_out and context.claimed.isdisjoint(first) and context.claim(first, _DOMINANT_SHARE)):
        return
    main = context.costliest(first)
    subject = context.list_ops(first)
    if main.fused:
        subject += f" (with {listed(map(short_op, main.fused))} fused into it)"
    yield context.finding_about(
        FindingKind.DOMINANT_LAYER,
        first,
        evidence=f"{subject} is the costliest of {len(by_layer)} layers; the next takes {next_share:.1%}.",
        advice="Start here, with a lower precision. Fewer channels or a smaller input would make it another model.",
    )


def _runs_in_float(context: RuleContext, site: Site) -> bool:
    if not all("float" in operand.dtype for operand in site.inputs[:_OPERANDS]):
        return False
    if "kernel" in site.details:  # The `lowbit` backend names the kernel that it chose for its packed weights.
        return False
    # A channels-last kernel's types come from the delegate's payload. Others' may come from the graph, in which a
    # quantized op takes dequantized floats.
    return site.channels_last or not _takes_dequantized_values(context, site)


def _takes_dequantized_values(context: RuleContext, site: Site) -> bool:
    if site.kind != "kernel" or context.graph is None or not site.nodes:
        return False
    producers = context.graph.graph.producers
    return any(producers[name].is_quantization for name in site.nodes[0].inputs if name in producers)


def _speeds(context: RuleContext) -> dict[Site, _Speed]:
    measured = context.work
    times = measured.layer_times.at_its_quickest().typical
    speeds = {}
    for site, work in measured.work.items():
        is_measurable = site not in measured.too_brief and measured.layer_times.share([site]) >= _MIN_MEASURABLE_SHARE
        if work and work.flops and is_measurable:
            time = times[site]
            speeds[site] = _Speed(operations=work.flops / time, bytes=work.bytes / time, data=work.data)
    return speeds
