"""Quantized operators, against the real runtime's kernels."""

import pytest
import torch

from etscope import Inspector, runtime
from tests import models, oracle

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("dynamic", [False, True])
def test_undelegated_quantized_ops_equal_the_real_runtimes(tmp_path, dynamic):
    import executorch.kernels.quantized  # noqa: F401

    model, inputs = models.chain(16, 16, 4)
    expected = oracle.capture(tmp_path, oracle.quantize(model, inputs, dynamic=dynamic), inputs, runs=1)[0]
    torch.testing.assert_close(runtime.load(tmp_path / "model.pte").load_method().execute(inputs), expected)
    rows = Inspector.open(tmp_path).table().query("op == 'dequantize_per_channel'")
    assert sorted(rows["module"]) == ["steps.0", "steps.1"]


@pytest.mark.parametrize("name, bits", [("embedding_byte", 8), ("embedding_4bit", 4), ("embedding_2bit", 2)])
def test_quantized_embeddings_equal_the_real_runtimes(tmp_path, name, bits):
    import executorch.exir.passes._quant_patterns_and_replacements
    import executorch.kernels.quantized  # noqa: F401

    rows = 9
    bytes_per_row = bits  # Eight values.
    codes = torch.randint(100, (rows, bytes_per_row), dtype=torch.int8 if bits == 8 else torch.uint8)
    scales = torch.rand(rows, 2)
    lookup = getattr(torch.ops.quantized_decomposed, name).dtype
    limit = 1 << (bits - 1)
    model = models.Function(lambda ids: lookup(codes, scales, None, -limit, limit - 1, ids, dtype=torch.float32))
    inputs = (torch.tensor([[3, 8, 0]]),)
    (expected,) = oracle.capture(tmp_path, model, inputs, runs=1)
    torch.testing.assert_close(runtime.load(tmp_path / "model.pte").load_method().execute(inputs), expected)
