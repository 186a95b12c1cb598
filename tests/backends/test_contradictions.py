"""A link is held to the op that its event names. The record has linear, tanh, linear, tanh as handles 1 to 4."""

import pytest

from etscope import Inspector
from tests.constructed import delegated, one_delegate_call, record_of_backend, serialized

pytestmark = pytest.mark.torch


def linked(folder, backend, handles):
    record_of_backend(folder, backend, {name: [handle] for name, handle in handles.items()})
    events = [delegated(name, 2000 * number, 2000 * number + 1000) for number, name in enumerate(handles, 1)]
    (folder / "trace.etdp").write_bytes(serialized(one_delegate_call(events)))
    table = Inspector.open(folder).table()
    return table.set_index("name").loc[list(handles)], table.attrs["notes"]


@pytest.mark.parametrize(
    "backend, right, wrong",
    [
        (
            "CoreMLBackend",
            {"a:linear": 1, "b:matmul": 1, "c:conv": 3, "bias:add": 3, "relu_in:cast": 1, "d:tanh": 2, "e:novel": 2},
            {"linear_1:relu": 1, "f:linear": 4},
        ),
        (
            "NewNpu",
            {"7": 1, "aten_addmm_default": 1, "FullyConnected #2": 3, "Transpose": 2, "conv_block_1": 4, "tanh_2": 4},
            {"aten::relu": 1, "Conv2D_3": 2, "aten_tanh_default_1": 3},
        ),
    ],
)
def test_only_a_contradicted_link_is_dropped(tmp_path, backend, right, wrong):
    rows, notes = linked(tmp_path, backend, right | wrong)
    kept = ["inferred" if name.endswith(":cast") else "exact" for name in right]  # Core ML adds its casts itself.
    assert rows["attribution"].tolist() == kept + ["none"] * len(wrong)
    assert rows.loc[list(wrong), "module"].isna().all()
    assert rows.loc[next(iter(wrong)), "op"] == "relu"
    assert any(note.startswith(f"{len(wrong)} of a delegate's events have no layer") for note in notes)


def test_no_link_is_exact_where_most_are_contradicted(tmp_path):
    rows, _ = linked(tmp_path, "NewNpu", {"linear": 2, "tanh": 3, "linear_1": 1})
    assert rows["attribution"].tolist() == ["none", "none", "inferred"]
