"""Names for the rows of delegate calls, whose time on the host belongs to no one op or layer."""

from collections import defaultdict

from etscope.backends.events import HOST_CLOCK
from etscope.etrecord.provenance import ancestors
from etscope.inspector.attribution.sites import Site

DELEGATE_CALLS = "(delegate calls)"
_ROOT = "(root)"
_SEPARATOR = ", "
_LAYERS_NAMED = 4  # So that a call's row fits a terminal.


def call_label(instruction: int | None) -> str:
    return f"(delegate @{instruction})"


def op_label(site: Site) -> str | None:
    """Return the site's op; or, within a call that is opaque or runs on another clock, which part of it this is."""
    if site.op:
        return site.op
    if site.is_opaque:
        return call_label(site.instruction)
    if site.clock == HOST_CLOCK and not site.is_host_side:
        return None
    if site.kind == "delegate":
        return DELEGATE_CALLS
    return f"({site.role})" if site.role else site.name


def source_label(site: Site) -> str | None:
    return site.layer.source or _label_of_call(site)


def own_label(site: Site) -> str | None:
    """Label a delegate call's time that is not its module's own. Return None for any other time."""
    return None if len(site.holds) == 1 else _label_of_call(site)


def _label_of_call(site: Site) -> str | None:
    if site.is_opaque:
        return call_label(site.instruction)
    return DELEGATE_CALLS if site.is_host_side and site.layer.module is None else None


def module_label(site: Site) -> str | None:
    """Name the site's row in the table by module."""
    label = own_label(site)
    return site.layer.module if label is None else inside(site.layer.module, label)


def inside(module: str | None, name: str) -> str:
    return f"{module}.{name}" if module else name


def held_layers(site: Site) -> str | None:
    """Return the site's value in the `holds` column."""
    return _SEPARATOR.join(module or _ROOT for module in site.holds) or None


def briefly(holds: str) -> str:
    """Shorten a `holds` value: layers give way to their parents, and then the middle ones go."""
    lineages = [ancestors(module)[1:] or [module] for module in holds.split(_SEPARATOR)]
    names: list[str] = []
    for depth in range(1, max(map(len, lineages)) + 1):
        deeper = _cut_at(lineages, depth)
        if len(deeper) > _LAYERS_NAMED and len(names) > 1:
            break
        names = deeper
    if len(names) > _LAYERS_NAMED:
        names[_LAYERS_NAMED - 2 : -1] = [f"{len(names) - _LAYERS_NAMED + 1} more"]
    return _SEPARATOR.join(names)


def _cut_at(lineages: list[list[str]], depth: int) -> list[str]:
    """Name the modules at `depth`. A parent shows its count, since a call may hold only some of its layers."""
    members: dict[str, list[str]] = defaultdict(list)
    for lineage in lineages:
        members[lineage[:depth][-1]].append(lineage[-1])
    return [layers[0] if len(layers) == 1 else f"{parent} ({len(layers)} layers)" for parent, layers in members.items()]


def layer_name(site: Site) -> str:
    """Name the site's row in the table by module, or for time of no module its kind of work."""
    if (module := module_label(site)) is not None:
        return module
    if site.kind == "delegate":
        return DELEGATE_CALLS
    return "(framework)" if site.kind == "framework" else f"({site.role or 'no layer'})"
