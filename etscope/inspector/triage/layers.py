"""Findings about what a method spends its typical run on. Each site's time goes to one finding at most."""

from collections import Counter
from collections.abc import Callable, Iterator

from etscope.etrecord.graph import NOT_DELEGATED_KEY
from etscope.inspector.attribution.delegates import event_reader
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.sites import Site
from etscope.inspector.time.roofline import MATRIX_OPS, work_of
from etscope.inspector.time.typical_run import TypicalRun
from etscope.inspector.triage.finding import Finding, about, op_list
from etscope.ops import kinds
from etscope.program.dataflow import constant_instructions

ONE_LAYER, SPREAD_OUT = 0.05, 0.10  # The least share worth a finding.
_FAR_BELOW, _MIN_SPLITS = 0.25, 4
_COPIES = frozenset(["clone", "_clone_dim_order", "copy", "copy_", "cat"])


class LayerFindings:
    def __init__(
        self, steady: TypicalRun, model: MethodModel | None, reference_runtime: bool, captured_tensors: bool
    ) -> None:
        self._steady, self._model, self._reference_runtime, self._captured_tensors = (
            steady,
            model,
            reference_runtime,
            captured_tensors,
        )
        self._free = dict.fromkeys(steady.sites)
        self._calls = [site for site in steady.sites if site.kind == "delegate"]
        self._constant = constant_instructions(model.method) if model and model.method else set()

    def __iter__(self) -> Iterator[Finding]:
        yield from self._fallbacks()
        yield from self._group(
            self._is_constant,
            0.02,
            "constant work",
            "compute the same result from weights or constants in every run",
            "Fold them at export: run constant_prop_pass on the edge program, or keep the result in a buffer.",
        )
        yield from self._group(
            lambda site: site.role == "conversion" or site.operator in kinds.QUANTIZATION,
            SPREAD_OUT,
            "quantize and dequantize",
            "convert between float and integers",
            "Quantize the ops between them too, or leave small layers in float, so that values stay in one form.",
        )
        yield from self._group(
            _is_copy,
            SPREAD_OUT,
            "layout and copies",
            "only move data",
            "Give the model channels-last inputs, keep one layout between convolutions, "
            "and drop needless transposes, slices and .contiguous() calls.",
        )
        yield from self._spread_fallbacks()
        yield from self._float_kernels()
        yield from self._slow_layers()
        yield from self._splits()
        overhead = (
            "Capture timings with no debug buffer"
            if self._captured_tensors
            else "Tracing itself costs about a microsecond an event, so time an untraced run too"
        )
        yield from self._group(
            lambda site: site.kind == "framework",
            SPREAD_OUT,
            "framework overhead",
            "are dispatch and tracing, not the model's work",
            f"{overhead}; fewer, larger instructions (more delegation) shrink the rest.",
        )

    def _take(self, sites: list[Site], least: float) -> bool:
        if not sites or self._steady.share(sites) < least:
            return False
        for site in sites:
            del self._free[site]
        return True

    def _group(
        self, belongs: Callable[[Site], bool], least: float, finding: str, does: str, advice: str
    ) -> Iterator[Finding]:
        if self._take(sites := [site for site in self._free if belongs(site)], least):
            yield about(self._steady, sites, finding, f"{op_list(self._steady, sites)}: these {does}.", advice)

    def _is_constant(self, site: Site) -> bool:
        if site.kind != "operator" or site.role == "folded" or site.operator in kinds.RANDOM:
            return False
        graph = self._model.graph if self._model else None
        return site.instruction in self._constant or bool(
            graph and site.nodes and graph.graph.constants.issuperset(site.nodes[0].outputs)
        )

    def _fallbacks(self) -> Iterator[Finding]:
        operators = [site for site in self._free if site.kind == "operator"]
        if not self._calls:
            heavy = [site for site in operators if site.op in (*MATRIX_OPS, "convolution")]
            if not self._reference_runtime and self._take(heavy, SPREAD_OUT):
                advice = (
                    "Lower with a partitioner, such as XnnpackPartitioner for CPUs; "
                    "portable kernels are written to be small, not fast."
                )
                yield about(
                    self._steady,
                    heavy,
                    "nothing is delegated",
                    f"{op_list(self._steady, heavy)} run as plain operators.",
                    advice,
                )
            return
        by_layer: dict[object, list[Site]] = {}
        for site in operators:
            by_layer.setdefault(
                (site.layer.module, site.layer.source) if site.layer.module is not None else site.instruction, []
            ).append(site)
        for sites in by_layer.values():
            if not all(map(self._is_constant, sites)) and self._take(sites, ONE_LAYER):
                yield self._fallback(sites, "runs outside the delegate")

    def _spread_fallbacks(self) -> Iterator[Finding]:
        by_op: dict[str | None, list[Site]] = {}
        for site in (site for site in self._free if site.kind == "operator" and self._calls):
            by_op.setdefault(site.op, []).append(site)
        yield from (
            self._fallback(sites, "run outside the delegate, in several layers")
            for sites in by_op.values()
            if self._take(sites, ONE_LAYER)
        )

    def _fallback(self, sites: list[Site], does: str) -> Finding:
        main = max(sites, key=lambda site: (not self._is_constant(site), self._steady.time[site]))
        graph = self._model.graph if self._model else None
        nodes = graph.nodes(self._model.maps.handles.get(main.instruction or 0, ())) if graph and self._model else []
        reason = next(
            (node.metadata[NOT_DELEGATED_KEY] for node in (*main.nodes, *nodes) if NOT_DELEGATED_KEY in node.metadata),
            None,
        )
        shapes = f" on {main.inputs[0]}" if main.inputs and main.op != "addmm" else ""
        evidence = f"{op_list(self._steady, sites)}{shapes} {does}." + (
            f" The partitioner's reason: {reason}." if reason else ""
        )
        return Finding(
            "fallback",
            self._steady.share(sites),
            evidence,
            event_reader(self._calls[0].backend).fallback_advice(main.op or ""),
            main,
        )

    def _float_kernels(self) -> Iterator[Finding]:
        def is_float(site: Site) -> bool:
            return (
                all("float" in each.dtype for each in site.inputs[:3])
                and "kernel" not in site.details
                and (site.channels_last or not self._dequantizes(site))
            )

        weighted = [
            site for site in self._steady.sites if site.op in ("linear", "addmm", "mm", "convolution") and site.inputs
        ]
        graph = self._model.graph if self._model else None
        quantized = not all(map(is_float, weighted)) or bool(
            graph and any(node.is_quantization for node in graph.graph.nodes)
        )
        if quantized and self._take(
            sites := [site for site in weighted if site in self._free and is_float(site)], ONE_LAYER
        ):
            advice = (
                "Extend the quantizer's configuration to these layers and make sure that they are delegated; "
                "`etscope numerics --quantization` shows the cost in accuracy."
            )
            yield about(
                self._steady,
                sites,
                "float kernels",
                f"{op_list(self._steady, sites)} run in float in a quantized model.",
                advice,
            )

    def _dequantizes(self, site: Site) -> bool:
        """For a kernel whose types come from the graph, where a quantized op takes dequantized floats."""
        graph = self._model.graph if self._model else None
        makers = [graph.graph.producers.get(name) for node in site.nodes[:1] for name in node.inputs] if graph else []
        return site.kind == "kernel" and any(maker and maker.is_quantization for maker in makers)

    def _slow_layers(self) -> Iterator[Finding]:
        steady = self._steady
        work = {site: each for site in steady.sites if (each := work_of(site)) and steady.share([site]) >= 0.005}
        if len(work) < 2 or any(site.name == "JF_CALL" for site in steady.sites):
            return
        best = [max(each[axis] / steady.time[site] for site, each in work.items()) for axis in (0, 1)]
        for site in (site for site in work if site in self._free):
            compute, memory = (work[site][axis] / steady.time[site] / best[axis] for axis in (0, 1))
            lost = steady.share([site]) * (1 - max(compute, memory))
            if max(compute, memory) < _FAR_BELOW and lost >= ONE_LAYER:
                evidence = (
                    f"{site.op} on {site.inputs[0]} reaches {compute:.0%} of the model's "
                    f"best GFLOP/s and {memory:.0%} of its best GB/s."
                )
                yield Finding(
                    "slow for its size",
                    lost,
                    evidence,
                    "Use channel counts that are multiples of 8 or 16, fewer groups, "
                    "or a plainer kernel size, stride and dilation.",
                    site,
                )

    def _splits(self) -> Iterator[Finding]:
        timed_inside = {site.instruction for site in self._steady.sites if site.kind == "kernel"}
        calls = [site for site in self._calls if site.instruction in timed_inside]
        numbers = [site.instruction or 0 for site in self._calls]
        between = [
            site
            for site in self._steady.sites
            if site.kind == "operator" and numbers and min(numbers) < (site.instruction or 0) < max(numbers)
        ]
        if len(self._calls) < _MIN_SPLITS or not between:
            return
        # Where a delegate's own time cannot be told from the cost of entering it, only the ops in between are counted.
        cost = calls + [site for site in between if site in self._free]
        if self._steady.share(cost) >= SPREAD_OUT:
            working = [site for site in between if not _is_copy(site) and not self._is_constant(site)] or between
            ops = ", ".join(f"{count} × {op}" for op, count in Counter(site.op for site in working).most_common(3))
            advice = "Replace the ops between the calls with ones that the backend takes, so that the pieces join up."
            yield Finding(
                "split graph",
                self._steady.share(cost),
                f"{len(self._calls)} delegate calls, with {len(between)} ops between them: {ops}.",
                advice,
                max(working, key=self._steady.time.__getitem__),
            )


def _is_copy(site: Site) -> bool:
    return site.kind != "framework" and (
        site.role == "layout" or site.op in _COPIES or (site.op or "").endswith("_copy")
    )
