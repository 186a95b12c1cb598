import pytest

from etscope.etrecord.provenance import common_ancestor, module_of, source_of

LLAMA = "site-packages/executorch/examples/models/llama/attention.py"
DEMO = "site-packages/etscope/demo/model.py"


def stack(*files):
    return "".join(f'  File "{file}", line {line}, in forward\n    code\n' for line, file in enumerate(files, 1))


@pytest.mark.parametrize(
    "files, source",
    [
        (["net.py", "block.py", "/venv/site-packages/torch/nn/modules/linear.py"], "block.py:2"),
        (["net.py", r"C:\venv\Lib\site-packages\torch\nn\functional.py"], "net.py:1"),
        (["/home/me/torch/net.py", "<eval_with_key>.3"], "/home/me/torch/net.py:1"),
        (["net.py", "/venv/site-packages/transformers/bert.py"], "/venv/site-packages/transformers/bert.py:2"),
        (["/venv/site-packages/torch/nn/modules/container.py"], None),
        (["site-packages/torch/_dynamo/functional_export.py", LLAMA, "site-packages/torchao/utils.py"], f"{LLAMA}:2"),
        (["net.py", "site-packages/executorch/backends/arm/_passes/decompose.py"], "net.py:1"),
        (["net.py", "site-packages/transformers/utils/generic.py", "/usr/lib/python3.11/contextlib.py"], "net.py:1"),
        ([DEMO, "site-packages/etscope/export/tracing.py"], f"{DEMO}:1"),
    ],
)
def test_the_source_is_the_innermost_frame_outside_torch(files, source):
    assert source_of(stack(*files)) == source


def test_a_helper_of_executorchs_belongs_to_the_layer_that_calls_it():
    helper = '  File "site-packages/executorch/examples/models/llama/rope.py", line 9, in apply_rotary_emb\n'
    assert source_of(stack("net.py") + helper) == "net.py:1"
    assert source_of(stack("net.py", LLAMA) + helper).endswith("rope.py:9")


@pytest.mark.parametrize(
    "text, module",
    [
        ("L__self__,,Net;L__self__blocks.1,blocks.1,torch.nn.Linear", "blocks.1"),
        ("L__self__,,Net", ""),
        ("L__self__heads.a,b@1,heads.a,b,Linear", "heads.a,b"),
        ("140545514543312,heads.a,b,c,Linear", "heads.a,b,c"),
        ("", None),
    ],
)
def test_the_module_is_named_as_in_named_modules(text, module):
    assert module_of(text) == module


@pytest.mark.parametrize(
    "modules, common",
    [({"a.b.c", "a.b"}, "a.b"), ({"layers.1", "layers.10"}, "layers"), ({"a", "b"}, ""), (set(), None)],
)
def test_a_common_ancestor_is_made_of_whole_names(modules, common):
    assert common_ancestor(modules) == common
