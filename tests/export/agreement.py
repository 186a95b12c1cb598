"""Run an exported program on both runtimes, against eager PyTorch."""

import torch
from torch.utils import _pytree as pytree

from etscope import runtime
from tests import oracle


def agree_everywhere(folder, model, calls, methods=None):
    """Both runtimes against eager PyTorch, over [(method, inputs)]."""
    with torch.no_grad():
        expected = [pytree.tree_leaves((methods or {"forward": model})[name](*inputs)) for name, inputs in calls]
    program = runtime.load(folder / "model.pte")
    loaded = {name: program.load_method(name) for name in program.method_names}
    torch.testing.assert_close([loaded[name].execute(inputs) for name, inputs in calls], expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(oracle.run(folder, calls), expected, atol=1e-4, rtol=1e-4, check_stride=False)
