"""Opening a record runs nothing from it."""

import pickle
import sys

import pytest

from etscope import FormatError, Inspector
from etscope.etrecord.record import Record
from tests.archives import rezipped
from tests.stored import stored


def with_member(tmp_path, member, change, name="chain"):
    """A stored record, with `change(data)` in place of each member whose name ends so."""
    return rezipped(
        stored(name) / "model.etrecord",
        tmp_path / "record",
        change=lambda each, data: change(data) if each.endswith(member) else data,
    )


def test_deeply_nested_json_hits_a_limit(tmp_path):
    record = Record(with_member(tmp_path, "forward", lambda _: b"[" * 200_000))
    with pytest.raises(FormatError, match="too deeply"):
        record.method_graph("forward")


def example_inputs(tmp_path, data):
    return Record(with_member(tmp_path, "example_inputs", lambda _: data)).saved("exported_program_example_inputs")


def test_a_deeply_nested_pickle_hits_a_limit(tmp_path):
    with pytest.raises(FormatError, match="too deeply"):
        example_inputs(tmp_path, pickle.EMPTY_TUPLE + pickle.TUPLE1 * 5000 + pickle.STOP)


def test_a_pickle_calls_nothing(tmp_path):
    class OpensAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "proof"), "w")

    assert example_inputs(tmp_path, pickle.dumps([OpensAFile()])) == [None]
    assert not (tmp_path / "proof").exists()


def test_a_pickle_imports_nothing(tmp_path):
    assert example_inputs(tmp_path, pickle.GLOBAL + b"this\ns\n" + pickle.STOP) is None
    assert "this" not in sys.modules


@pytest.mark.torch
def test_a_shape_string_is_never_evaluated(tmp_path):
    from etscope.devtools import parse_etrecord

    code = f"\"expr_str\": \"open('{tmp_path}/proof', 'w') or s".encode()
    path = with_member(tmp_path, "forward", lambda data: data.replace(b'"expr_str": "s', code), "dynamic")
    assert b"proof" in path.read_bytes()
    assert Inspector.open(stored("dynamic"), etrecord=path).numerics().attrs["verdict"] == "match"
    assert parse_etrecord(path).edge_dialect_program.graph.nodes
    assert not (tmp_path / "proof").exists()
