"""An `export_llm` capture: its cache updates have no debug handle, and run in another order than the record's."""

from dataclasses import replace

import pytest

from etscope import Inspector
from etscope.etrecord.graph import Constant, Graph, Node, Port, Ref
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.record import MethodMap
from etscope.inspector.attribution.links import link
from etscope.inspector.attribution.listing import ListedInstruction
from tests.stored import stored

LLAMA = stored("llama")


@pytest.mark.parametrize("program", [LLAMA / "model.pte", None])
def test_attention_and_cache_updates_have_their_layer_and_line(program):
    files = {"etrecord": LLAMA / "model.etrecord", "debug_buffer": LLAMA / "debug.bin", "pte": program}
    inspector = Inspector.open((LLAMA / "trace.etdp").read_bytes(), **files)
    rows = inspector.table().query("op in ('update_cache', 'custom_sdpa')").sort_values("instruction")
    rows = rows.drop_duplicates(["instruction", "name", "module", "source"])  # Each phase has its row.
    # Line 622 updates the keys, and 623 the values, which need no rotation and so go first.
    lines = ["custom_kv_cache.py:623", "custom_kv_cache.py:622", "sdpa.py:63"]
    assert [source.rpartition("/")[2] for source in rows["source"]] == lines * 2
    assert rows["module"].tolist() == [f"layers.{n}.attention{end}" for n in (0, 1) for end in ("", "", ".SDPA")]
    assert set(rows["name"]) == {"llama::update_cache.out", "llama::custom_sdpa.out"}

    attended = inspector.tensors(run=0).query("op == 'custom_sdpa'")
    assert attended["instruction"].tolist() == [39, 68]
    assert set(attended["shape"]) == {(1, 12, 4, 16)}


def test_a_trace_alone_names_the_kernels():
    rows = Inspector.open((LLAMA / "trace.etdp").read_bytes()).table()
    assert set(rows.query("op == 'update_cache'")["instruction"]) == {26, 38, 55, 67}
    assert set(rows.query("op == 'custom_sdpa'")["instruction"]) == {39, 68}


def test_updates_that_could_run_in_either_order():
    def update(cache, line):
        arguments = [("", Constant("operator", "llama.update_cache.default")), ("_all_bases", [Ref(cache)])]
        trace = f'  File "net.py", line 5, in forward\n  File "cache.py", line {line}, in update\n'
        return Node(
            cache, "higher_order.auto_functionalized_v2", arguments, ("", f"new_{cache}"), line, {"stack_trace": trace}
        )

    graph = Graph(
        inputs=[Port("buffer", Ref(name), name) for name in "kv"],
        outputs=[Port("buffer_mutation", Ref(f"new_{name}"), name) for name in "kv"],
        nodes=[update("k", 1), update("v", 2)],
    )

    def sources(*entries):
        links = link(dict(enumerate(entries)), MethodMap(), GraphIndex(graph), complete=True)
        return [links.by_instruction[number].layer.source for number in range(2)]

    in_trace = ListedInstruction("OPERATOR_CALL", "update_cache")
    assert sources(in_trace, in_trace) == ["net.py:5", "net.py:5"]
    in_program = [replace(in_trace, buffers=frozenset([buffer]), buffer_count=2) for buffer in (1, 0)]
    assert sources(*in_program) == ["cache.py:2", "cache.py:1"]
