"""What every rule is given: a method's runs in one phase and on one clock, and the sites that are yet unclaimed."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.etrecord.layers import GraphIndex
from etscope.inspector.attribution.layer_times import LayerTimes
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.sites import Site
from etscope.inspector.time.labels import own_label
from etscope.inspector.time.work import MeasuredWork, measure_work
from etscope.inspector.triage.finding import Finding, FindingKind
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.program.dataflow import constant_instructions

# The least share of a run that is worth a finding: for one layer or op, and for a cost that is spread over many.
MIN_LAYER_SHARE = 0.05
MIN_SPREAD_SHARE = 0.10
OPS_NAMED = 3  # In a finding's evidence, which is one sentence.
# What follows the name of a kernel that is no op's, as in "Transpose (ND, X32) #1" or "nchw_to_image_float #0".
_KERNEL_VARIANT = re.compile(r" \(.*| #\d+$")


@dataclass(frozen=True, eq=False, kw_only=True)
class RuleContext:
    profile: Profile
    layer_times: LayerTimes
    on_each_clock: Mapping[str, LayerTimes]
    claimed: set[Site] = field(default_factory=set)

    @property
    def model(self) -> MethodModel | None:
        return self.profile.timings.models.get(self.layer_times.method)

    @property
    def graph(self) -> GraphIndex | None:
        return self.model.graph if self.model else None

    @cached_property
    def delegate_calls(self) -> list[Site]:
        return [site for site in self.layer_times.sites if site.kind == "delegate"]

    @cached_property
    def calls_elsewhere(self) -> list[Site]:
        """The delegate calls whose kernels are on another clock."""
        return [call for call in self.delegate_calls if call.inner_clock]

    @property
    def sees_every_kernel(self) -> bool:
        """Whether all the work runs on the host's CPU, kernel by kernel, so that advice about CPUs applies."""
        return not any(site.inner_clock or site.is_opaque for site in self.layer_times.sites)

    @cached_property
    def undisturbed(self) -> LayerTimes:
        """The times to judge a layer by. Other work that pre-empts an accelerator is timed as part of a kernel."""
        return self.layer_times if self.layer_times.clock == HOST_CLOCK else self.layer_times.at_its_quickest()

    @cached_property
    def work(self) -> MeasuredWork:
        return measure_work(self.profile, self.layer_times)

    @cached_property
    def run_times(self) -> np.ndarray:
        """The time of each of `layer_times.runs`."""
        return self.layer_times.by_run.sum(axis=1)

    @cached_property
    def is_cold(self) -> np.ndarray:
        """For each of `layer_times.runs`, whether it was the method's very first in its process."""
        if self.profile.capture.is_warm:
            return np.zeros(len(self.layer_times.runs), bool)
        return self.profile.timings.ordinal()[self.layer_times.runs] == 0

    def unclaimed(self) -> list[Site]:
        return [site for site in self.layer_times.sites if site not in self.claimed]

    def claim(self, sites: list[Site], min_share: float) -> bool:
        """Keep `sites` from later rules, if together they take at least `min_share` of the run."""
        if not sites or self.layer_times.share(sites) < min_share:
            return False
        self.claimed.update(sites)
        return True

    def is_constant(self, site: Site) -> bool:
        """Return whether the site computes the same result in every run."""
        if site.kind not in ("operator", "kernel") or site.role or site.operator in kinds.RANDOM:
            return False
        if site.kind == "operator" and site.instruction in self._constant_instructions:
            return True
        if self.graph is None or not site.nodes:
            return False
        return self.graph.graph.constants.issuperset(site.nodes[0].outputs)

    def costliest(self, sites: Sequence[Site]) -> Site:
        return max(sites, key=lambda site: self.layer_times.typical[site])

    def list_ops(self, sites: list[Site]) -> str:
        """List the costliest ops among `sites`, as "3 × mean, permute_copy"."""
        by_op: dict[str, list[Site]] = defaultdict(list)
        for site in sites:
            by_op[op_name(site) or _KERNEL_VARIANT.sub("", site.name)].append(site)
        ranked = sorted(by_op, key=lambda op: -self.layer_times.share(by_op[op]))
        named = [f"{len(by_op[op])} × {op}" if len(by_op[op]) > 1 else op for op in ranked[:OPS_NAMED]]
        if len(ranked) > OPS_NAMED:
            named.append("...")
        return ", ".join(named)

    def finding_about(self, kind: FindingKind, sites: list[Site], *, evidence: str, advice: str) -> Finding:
        """Make a finding that costs all the time of `sites`."""
        share = self.layer_times.share(sites)
        return self.finding_at(kind, self.costliest(sites), share=share, evidence=evidence, advice=advice, sites=sites)

    def finding_at(
        self, kind: FindingKind, site: Site, *, share: float, evidence: str, advice: str, sites: Sequence[Site] = ()
    ) -> Finding:
        return Finding(
            finding=kind,
            module=None if own_label(site) else site.layer.module,
            source=site.layer.source,
            share=float(share),
            advice=advice,
            evidence=evidence,
            method=self.layer_times.method,
            phase=self.layer_times.phase,
            instruction=site.instruction,
            op=site.op,
            sites=sites or [site],
            clock=self.profile.clocks.label(self.layer_times.clock),
        )

    @cached_property
    def _constant_instructions(self) -> set[int]:
        if self.model is None or self.model.method is None:
            return set()
        return constant_instructions(self.model.method)


def op_name(site: Site) -> str | None:
    return site.op if site.operator is None or site.operator in kinds.BUILT_IN else operator_name(site.operator)


def operator_name(operator: OpName | None) -> str | None:
    """A user's operator keeps its namespace, so that `mylib::linear` does not pass for `linear`."""
    return operator and (operator.name if operator in kinds.BUILT_IN else str(operator))


def is_meant_for_the_cpu(site: Site) -> bool:
    """Return whether the site is one of ExecuTorch's own optimized ops, which no rewrite would improve."""
    return site.kind == "operator" and site.operator in kinds.OPTIMIZED_OUTSIDE_DELEGATES


def is_heavy(site: Site) -> bool:
    return site.operator in kinds.MATRIX_PRODUCTS or site.operator in kinds.CONVOLUTIONS


def only_moves_data(site: Site) -> bool:
    return site.kind != "framework" and (site.role == "layout" or site.operator in kinds.COPIES)
