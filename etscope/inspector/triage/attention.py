"""Rules about work that an attention does and need not."""

from collections.abc import Iterator

from etscope.etrecord.graph import Graph
from etscope.inspector.attribution.decoders import inputs_of, is_decoder, signature_of
from etscope.inspector.attribution.sites import Site
from etscope.inspector.triage.context import MIN_LAYER_SHARE, RuleContext, is_heavy
from etscope.inspector.triage.finding import Finding, FindingKind
from etscope.inspector.triage.reasons import fix_does_it
from etscope.ops import kinds
from etscope.support.wording import byte_size, counted

_GUARD = ("eq", "logical_not", "any", "logical_not", "where")  # In running order, with others between them.
_GUARD_LENGTH = 8
# With the guard, these are what is left outside a delegate of `scaled_dot_product_attention`.
_DECOMPOSITION = (*_GUARD, "full_like", "mul", "expand_copy", "scalar_tensor")
_MIN_GUARD_SHARE = 0.02  # Lower than the others, since the fix needs no change to the model.
_ENCODED_RANK = 3  # [batch, frame, width]


def find_attention_guard(context: RuleContext) -> Iterator[Finding]:
    operators = [site for site in context.unclaimed() if site.kind == "operator" and site.op in _DECOMPOSITION]
    operators.sort(key=lambda site: site.instruction or 0)
    guards = list(_guards(operators))
    places = {(site.layer.module, site.layer.source) for guard in guards for site in guard if site.layer.source}
    in_guards = {site for guard in guards for site in guard}
    sites = [site for site in operators if site in in_guards or (site.layer.module, site.layer.source) in places]
    if not context.delegate_calls or not context.claim(sites, _MIN_GUARD_SHARE):
        return
    guarded = [guard[0].inputs[0] for guard in guards if guard[0].inputs]
    scores = max(guarded, key=lambda tensor: tensor.nbytes, default=None)
    ops = context.list_ops(sites)
    stop = "" if ops.endswith("...") else "."
    size = f" Each goes over all the scores several times: {scores}, {byte_size(scores.nbytes)}." if scores else ""
    is_float = scores is None or scores.dtype == "float32"
    yield context.finding_about(
        FindingKind.ATTENTION_GUARD,
        sites,
        evidence=f"{counted(len(guards), 'attention')} look for wholly masked rows outside the delegate, with "
        f"{ops}{stop}{size}",
        advice="Find those rows once, from the mask. Without any guard, a padded input gives NaN."
        + (f" {fix_does_it(context.layer_times.share(sites))}" if is_float else ""),
    )


def _guards(operators: list[Site]) -> Iterator[list[Site]]:
    for start in (place for place, site in enumerate(operators) if site.op == _GUARD[0]):
        window = operators[start : start + _GUARD_LENGTH]
        end = next((place + 1 for place, site in enumerate(window) if site.op == _GUARD[-1]), 0)
        if tuple(site.op for site in window[:end] if site.op in _GUARD) == _GUARD:
            yield window[:end]


def find_repeated_projection(context: RuleContext) -> Iterator[Finding]:
    """A decoder takes the encoder's output as an input, which is the same for every token of a sequence."""
    model, index = context.model, context.graph
    if model is None or index is None or not is_decoder(context.profile.timings, model.name):
        return
    tokens = signature_of(model).tokens
    encoded = [port for port in inputs_of(model) if port != tokens and "float" in port.type.dtype]
    encoded = [port for port in encoded if len(port.type.shape) == _ENCODED_RANK and port.type.shape[1] > 1]
    derived = _made_only_from({port.name for port in encoded}, index.graph)
    sites = [site for site in context.unclaimed() if site.nodes and derived.issuperset(site.nodes[0].outputs)]
    products = [site for site in sites if is_heavy(site) or site.operator in kinds.WEIGHTED]
    if products and context.claim(sites, MIN_LAYER_SHARE):
        yield context.finding_about(
            FindingKind.REPEATED_PROJECTION,
            sites,
            evidence=f"{context.list_ops(products)} read only weights and the input {encoded[0].name} "
            f"({encoded[0].type}). If that is an encoder's output, they give the same at every step.",
            advice="Compute the cross-attention's keys and values once for each sequence, in the encoder's method, "
            "and give those to the decoder.",
        )


def _made_only_from(inputs: set[str], graph: Graph) -> set[str]:
    """Return the values that come from those inputs and from constants, and not from constants alone."""
    derived = set(inputs)
    for node in graph.nodes:
        # A cache that is written at constant places holds there only what is written.
        read = node.inputs[1:] if node.op == "index_put" else node.inputs
        varying = set(read) - graph.constants
        if varying and derived.issuperset(varying):
            derived.update(node.outputs)
    return derived
