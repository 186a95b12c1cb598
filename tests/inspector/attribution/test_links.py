from dataclasses import replace

import pytest

from etscope.inspector.attribution.links import link
from etscope.inspector.opening import open_profile
from tests.stored import stored


@pytest.mark.parametrize("namespace, conflicts", [("aten", False), (None, False), ("mylib", True)])
def test_only_atens_own_clone_may_be_added_after_the_record(namespace, conflicts):
    model = open_profile(stored("chain")).models["forward"]
    number = next(number for number, entry in model.listing.items() if entry.op == "tanh")
    listing = model.listing | {number: replace(model.listing[number], op="clone", namespace=namespace)}
    links = link(listing, model.maps, model.graph, complete=True)
    assert bool(links.conflicts) == conflicts and links.refusal is None
