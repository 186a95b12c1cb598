"""Which section of a transformer each site's time belongs to. What cannot be told goes to the rest."""

import re
from collections import defaultdict
from collections.abc import Iterable

from etscope.etrecord.graph import Node
from etscope.etrecord.provenance import ancestors, module_classes
from etscope.inspector.attribution.describing import delegated_nodes
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.sites import Site
from etscope.inspector.time.transformer import TransformerSection, sections_by_dataflow
from etscope.ops import kinds

# For the last part of a module's name, and for its class.
_NAMES = {
    TransformerSection.ATTENTION: re.compile(r"(.*_)?(attn|attention|sdpa|mha)\d*", re.IGNORECASE),
    TransformerSection.MLP: re.compile(r"(.*_)?(mlp|feed_?forward|ffn?|moe)\d*", re.IGNORECASE),
    TransformerSection.OUTPUT_LAYER: re.compile(r"lm_head|unembed(ding)?", re.IGNORECASE),
}
_CLASSES = {
    TransformerSection.ATTENTION: re.compile(r"Attention|Attn|SDPA"),
    TransformerSection.MLP: re.compile(r"MLP|Mlp|FeedForward|FFN"),
}
# As in ln_attn, and in ResidualAttentionBlock, which holds an MLP too.
_NORM_NAME = re.compile(r"norm|(^|_)ln(_|$)", re.IGNORECASE)
_OTHER_CLASS = re.compile(r"Norm|Block|Layer|Model|Pool|Mask")


class Sections:
    """One method's sections, told by its graph's dataflow first, then by the names and classes of its modules."""

    def __init__(self, model: MethodModel) -> None:
        assert model.graph is not None
        self._model = model
        graph = model.graph.graph
        self._of_node = sections_by_dataflow(graph)
        stacks = {node.metadata.get("nn_module_stack", "") for _, node in graph.walk()}
        classes = {module: name for stack in stacks for module, name in module_classes(stack).items()}
        self._of_module = self._named_modules(classes)
        working = [node for node in graph.nodes if graph.types_of(node.outputs) and node.module is not None]
        self._of_place = self._agreeing_places(working)

    def of(self, site: Site) -> TransformerSection:
        if site.is_opaque and site.instruction is not None:
            nodes = filter(_computes, delegated_nodes(self._model, site.instruction))
            held = {self._section(node, node.module, node.source) for node in nodes}
            return held.pop() if len(held) == 1 else TransformerSection.REST
        return self._section(site.nodes[0] if site.nodes else None, site.layer.module, site.layer.source)

    def _section(self, node: Node | None, module: str | None, source: str | None) -> TransformerSection:
        if node in self._of_node:
            return self._of_node[node]
        if module is None:
            return TransformerSection.REST
        named = (self._of_module[holder] for holder in reversed(ancestors(module)) if holder in self._of_module)
        return next(named, self._of_place.get((module, source), TransformerSection.REST))

    def _named_modules(self, classes: dict[str, str]) -> dict[str, TransformerSection]:
        """A module that holds another section's work is a whole block, whatever it is called."""
        guesses = {module: _section_by_name(module, name) for module, name in classes.items()}
        named = {module: section for module, section in guesses.items() if module and section}
        known = [(node.module, section) for node, section in self._of_node.items() if _computes(node)]
        held: dict[str, set[TransformerSection]] = defaultdict(set)
        for module, section in {*known, *named.items()}:
            for holder in ancestors(module or ""):
                held[holder].add(section)
        return {module: section for module, section in named.items() if held[module] == {section}}

    def _agreeing_places(self, nodes: Iterable[Node]) -> dict[tuple[str | None, str | None], TransformerSection]:
        """Map source lines to sections, for sites with a line and no one node, such as a decomposed op's parts."""
        by_place: dict[tuple[str | None, str | None], set[TransformerSection]] = defaultdict(set)
        for node in nodes:
            if node in self._of_node or _computes(node):
                by_place[node.module, node.source].add(self._of_node.get(node, TransformerSection.REST))
        return {place: sections.pop() for place, sections in by_place.items() if len(sections) == 1}


def _computes(node: Node) -> bool:
    return not node.is_quantization and node.operator not in kinds.COPIES


def _section_by_name(module: str, class_name: str) -> TransformerSection | None:
    name = module.rpartition(".")[2]
    if _NORM_NAME.search(name) or "Norm" in class_name:
        return None
    by_name = [section for section, pattern in _NAMES.items() if pattern.fullmatch(name)]
    by_class = [section for section, pattern in _CLASSES.items() if pattern.search(class_name)]
    if _OTHER_CLASS.search(class_name):
        by_class = []
    return next(iter(by_name + by_class), None)


def merged_blocks(modules: Iterable[str]) -> dict[str, str]:
    """Return each module's name with `*` for the number of a repeated block, as in `layers.*.attention.wq`.

    Numbered modules are repeated blocks if several of them have a part of the same name; the steps of `mlp.0` and
    `mlp.2` have none.
    """
    paths = {module: module.split(".") for module in modules}
    numbers: dict[tuple[str, str], set[str]] = defaultdict(set)
    for parts in paths.values():
        for place, part in enumerate(parts[:-1]):
            if part.isdigit():
                numbers[".".join(parts[:place]), parts[place + 1]].add(part)
    containers = {container for (container, _), blocks in numbers.items() if len(blocks) > 1}

    def merged(parts: list[str]) -> str:
        is_block = [part.isdigit() and ".".join(parts[:place]) in containers for place, part in enumerate(parts)]
        return ".".join("*" if star else part for part, star in zip(parts, is_block, strict=True))

    return {module: merged(parts) for module, parts in paths.items()}
