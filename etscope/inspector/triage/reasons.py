"""Why an operator was left out of the delegates."""

from collections.abc import Sequence
from dataclasses import dataclass

from etscope.backends.xnnpack.rewritable import has_rewrite
from etscope.etrecord.graph import NOT_DELEGATED_KEY, Node
from etscope.etrecord.graph_reader import RELEASE_OF_SCHEMA
from etscope.etrecord.layers import GraphIndex
from etscope.inspector.attribution.delegates import event_reader
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.sites import Site
from etscope.inspector.triage.context import operator_name
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.tensors.data import TensorType

XNNPACK = "XnnpackBackend"
_LINK_OPTIMIZED = "If the runtime lacks the optimized kernels, link them (EXECUTORCH_BUILD_KERNELS_OPTIMIZED=ON)."


@dataclass(frozen=True, kw_only=True)
class Reason:
    recorded: str | None  # In the partitioner's own words.
    tested: str | None  # What its constraints say of the node.
    fix: str
    has_rewrite: bool = False

    def advice(self, share: float) -> str:
        return f"{self.fix} {fix_does_it(share)}" if self.has_rewrite else self.fix

    @property
    def briefly(self) -> str | None:
        return self.recorded or self.tested

    @property
    def sentence(self) -> str:
        if self.recorded:
            return f"The partitioner's reason: {self.recorded}."
        return f"The partitioner refuses it: {self.tested}." if self.tested else "The reason is not known."


def delegates_backend(sites: list[Site]) -> str | None:
    """An op belongs on the accelerator, if there is one, and not in a CPU delegate that took some of the rest."""
    calls = [site for site in sites if site.kind == "delegate"]
    return max(calls, key=lambda call: bool(call.inner_clock)).backend if calls else None


def reason_for(profile: Profile, site: Site, backend: str | None) -> Reason:
    model = profile.models.get(site.method)
    nodes: list[Node] = list(site.nodes[:1])
    if model and model.graph and not nodes:
        nodes = model.graph.nodes(model.maps.handles.get(site.instruction or 0, ()))
    return reason_of(profile, model, site.operator, site.inputs, nodes, backend)


def reason_of(
    profile: Profile,
    model: MethodModel | None,
    operator: OpName | None,
    inputs: Sequence[TensorType],
    nodes: Sequence[Node],
    backend: str | None,
) -> Reason:
    """`nodes` are those that the operator's instruction may have come from."""
    index = model.graph if model else None
    nodes = [node for node in nodes if operator and node.op == operator.name] or nodes
    node = nodes[0] if len(nodes) == 1 else None
    reasons = {candidate.metadata.get(NOT_DELEGATED_KEY) for candidate in nodes}
    recorded = reasons.pop() if len(reasons) == 1 else None

    reader = event_reader(backend, profile.extensions)
    graph = index.owner[node] if index and node else None
    release = _release_that_exported(profile, index)
    refusal = reader.refusal(operator, inputs, node, graph, release) if operator else None
    fix = refusal.fix if refusal else reader.fallback_advice(operator_name(operator) or "")
    if operator in kinds.WITH_OPTIMIZED_KERNEL and _may_lack_optimized_kernels(profile):
        fix += f" {_LINK_OPTIMIZED}"
    return Reason(
        recorded=recorded and recorded.rstrip("."),
        tested=refusal.reason if refusal else None,
        fix=fix,
        has_rewrite=backend == XNNPACK and bool(refusal and operator and has_rewrite(operator, inputs, node, graph)),
    )


def fix_does_it(share: float) -> str:
    """A rewritten op takes next to no time beside the one that it replaces."""
    gain = f": expect {1 / (1 - share):.2f} times the speed" if 0 < share < 1 else ""
    return f"`etscope fix` does this where it can, and checks the outputs{gain}."


def _may_lack_optimized_kernels(profile: Profile) -> bool:
    """The wheel and etscope's own runner have those kernels. A user's runner or application may not."""
    manifest = profile.capture.manifest
    return not (manifest and manifest.runtime and "executorch" in manifest.versions)


def _release_that_exported(profile: Profile, index: GraphIndex | None) -> str | None:
    """Return a release such as "1.6", from etscope's own export or the record's format. A program does not say."""
    manifest = profile.capture.manifest
    if manifest and manifest.has_own_export and "executorch" in manifest.versions:
        return ".".join(str(manifest.versions["executorch"]).split(".")[:2])
    return None if index is None else RELEASE_OF_SCHEMA.get(index.graph.schema_version or "", "another")
