"""The weights that a Vulkan delegate holds, each with the node that uses it."""

from etscope.backends.events import DelegateSite, StoredWeight
from etscope.backends.vulkan.copies import is_copy
from etscope.backends.vulkan.linking import link
from etscope.backends.vulkan.payload import read_payload


def stored_weights(site: DelegateSite) -> list[StoredWeight]:
    """A weight counts for the first operator that computes with it, past those that upload or convert it."""
    payload = site.decoded(read_payload)
    operators = list(payload.operators.values())
    links = link(operators, site)
    carried = {ref: [ref] for ref in payload.constants}  # The constants that each tensor is a copy of.
    handles: dict[int, int | None] = {}
    for operator in operators:
        refs = [ref for tensor in operator.inputs.values() for ref in carried.get(tensor.ref, ())]
        if is_copy(operator):
            carried |= {tensor.ref: list(dict.fromkeys(refs)) for tensor in operator.outputs}
            continue
        handle = links[operator].handle if operator in links else None
        for ref in refs:
            handles.setdefault(ref, handle)
    return [
        StoredWeight(handle=handles.get(ref), key=constant.key or f"{id(site.payload)}/{ref}", nbytes=constant.nbytes)
        for ref, constant in payload.constants.items()
    ]
