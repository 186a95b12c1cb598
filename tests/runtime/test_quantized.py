"""Quantized operators, against the real runtime's kernels."""

from functools import partial
from itertools import product

import pytest
import torch

from etscope import Inspector, runtime
from etscope.runtime.quantized import OPERATORS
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


def lookups(name, bits):
    """One for each form: scales by row or by group, with and without zero points, and each pair of dtypes."""
    limit = 1 << (bits - 1)
    operator = getattr(torch.ops.quantized_decomposed, name)
    dtypes = [(torch.float32, None), (torch.half, None), (torch.half, torch.float32), (torch.float32, torch.half)]
    for (scale_dtype, dtype), shape, has_zero_points in product(dtypes, [(9,), (9, 2)], [False, True]):
        kernel_aborts = dtype and has_zero_points  # They must have the result's dtype, and the scales'.
        kernel_misreads = bits < 8 and scale_dtype == torch.half and not dtype  # It takes the scales for float32.
        if kernel_aborts or kernel_misreads:
            continue
        codes = torch.randint(256, (9, bits), dtype=torch.uint8)  # Eight values a row.
        if bits == 8 and has_zero_points:
            codes = codes.view(torch.int8)
        zero_points = torch.randint(-1, 2, shape).to(scale_dtype) if has_zero_points else None
        table = codes, torch.rand(shape).to(scale_dtype), zero_points, -limit, limit - 1
        yield partial(operator.dtype, *table, dtype=dtype) if dtype else partial(operator.default, *table)


@pytest.mark.parametrize("name, bits", [("embedding_byte", 8), ("embedding_4bit", 4), ("embedding_2bit", 2)])
def test_quantized_embeddings_equal_the_real_runtimes(tmp_path, name, bits):
    import executorch.exir.passes._quant_patterns_and_replacements
    import executorch.kernels.quantized  # noqa: F401

    forms = list(lookups(name, bits))
    model = models.Function(lambda ids: [lookup(ids) for lookup in forms])
    inputs = (torch.tensor([[3, 8, 0]]),)
    (expected,) = oracle.capture(tmp_path, model, inputs, runs=1)
    torch.testing.assert_close(runtime.load(tmp_path / "model.pte").load_method().execute(inputs), expected)


@pytest.mark.parametrize("row", [-1, 9])
def test_a_token_outside_the_table_is_refused(row):
    lookup = OPERATORS["quantized_decomposed::embedding_4bit"]
    with pytest.raises(ValueError, match=f"row {row} is not in a table of 9 rows"):
        lookup(torch.ones(9, 4, dtype=torch.uint8), torch.ones(9), None, -8, 7, torch.tensor([2, row]))


@pytest.mark.parametrize("mapping", ["ASYMMETRIC", "SYMMETRIC", "SYMMETRIC_NO_CLIPPING_ERR"])
@pytest.mark.parametrize("size", [1, 1e-9])
def test_affine_scales_equal_torchaos(mapping, size):
    import torchao.quantization.quant_primitives  # noqa: F401

    rows = size * torch.tensor([[-4.0, 1.0, 2.0], [-1.0, 0.5, 3.0], [1.0, 2.0, 3.0]])
    arguments = rows, mapping, [1, 3], torch.int8, -8, 7, None, torch.float32, torch.int32
    expected = torch.ops.torchao.choose_qparams_affine(*arguments)
    torch.testing.assert_close(OPERATORS["torchao::choose_qparams_affine"](*arguments), expected, atol=0, rtol=1e-6)
