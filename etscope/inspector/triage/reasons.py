"""Why an operator was left out of the delegates."""

from dataclasses import dataclass

from etscope.etrecord.graph import NOT_DELEGATED_KEY, Node
from etscope.etrecord.graph_reader import RELEASE_OF_SCHEMA
from etscope.etrecord.layers import GraphIndex
from etscope.inspector.attribution.delegates import event_reader
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.sites import Site
from etscope.inspector.triage.context import op_name


@dataclass(frozen=True, kw_only=True)
class Reason:
    recorded: str | None  # In the partitioner's own words.
    tested: str | None  # What its constraints say of the node.
    fix: str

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
    model = profile.timings.models.get(site.method)
    index = model.graph if model else None
    nodes: list[Node] = list(site.nodes[:1])
    if model and index and not nodes:
        nodes = index.nodes(model.maps.handles.get(site.instruction or 0, ()))
        nodes = [node for node in nodes if node.op == site.op] or nodes
    node = nodes[0] if len(nodes) == 1 else None
    said = {each.metadata.get(NOT_DELEGATED_KEY) for each in nodes}
    recorded = said.pop() if len(said) == 1 else None

    reader = event_reader(backend, profile.extensions)
    graph = index.owner[node] if index and node else None
    release = _release_that_exported(profile, index)
    refusal = reader.refusal(site.operator, site.inputs, node, graph, release) if site.operator else None
    fix = refusal.fix if refusal else reader.fallback_advice(op_name(site) or "")
    return Reason(recorded=recorded and recorded.rstrip("."), tested=refusal.reason if refusal else None, fix=fix)


def _release_that_exported(profile: Profile, index: GraphIndex | None) -> str | None:
    """Such as "1.6". A program does not say, so it comes from etscope's own export, or from the record's format."""
    manifest = profile.capture.manifest
    if manifest and manifest.has_own_export and "executorch" in manifest.versions:
        return ".".join(str(manifest.versions["executorch"]).split(".")[:2])
    return None if index is None else RELEASE_OF_SCHEMA.get(index.graph.schema_version or "", "another")
