"""Tensors as plain data, against numpy."""

import itertools

import numpy as np
import pytest

from etscope.errors import Damage
from etscope.tensors.data import TensorData, dense_strides
from etscope.tensors.dtypes import BY_NAME


@pytest.mark.parametrize("dim_order", list(itertools.permutations(range(3))), ids=str)
def test_a_dimension_order_lays_elements_out_as_numpy_does(dim_order):
    array = np.arange(24, dtype="<i2").reshape(2, 3, 4)
    data = memoryview(array.transpose(dim_order).tobytes())
    tensor = TensorData(BY_NAME["int16"], array.shape, dense_strides(array.shape, dim_order), data)
    np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize("array", [np.array(2.5), np.zeros((0, 3), bool), np.arange(6).reshape(2, 3).T], ids=str)
def test_an_array_comes_back(array):
    np.testing.assert_array_equal(TensorData.from_numpy(array).numpy(), array, strict=True)


def test_the_array_is_the_callers_own():
    tensor = TensorData.from_numpy(np.ones(3))
    tensor.numpy()[:] = 0
    assert tensor.numpy().tolist() == [1, 1, 1]


def test_bfloat16_is_widened():
    bits = np.array([0x3FC0, 0xC000, 0x7F80], "<u2")
    assert TensorData.from_numpy(bits, BY_NAME["bfloat16"]).numpy().tolist() == [1.5, -2, np.inf]


@pytest.mark.parametrize(
    "shape, strides, message",
    [
        ((3,), (1,), "needs 12 bytes and has 8"),
        ((2,), (2,), "needs 12 bytes"),
        ((2,), (-1,), "do not suit"),
        ((2,), (1, 1), "do not suit"),
        ((-2,), (1,), "impossible shape"),
        ((0, 1 << 60), (1, 1), "impossible shape"),
        ((1,) * 33, (1,) * 33, "33 dimensions"),
    ],
)
def test_a_tensor_that_cannot_lie_in_its_bytes_is_damage(shape, strides, message):
    with pytest.raises(Damage, match=message):
        TensorData(BY_NAME["float32"], shape, strides, memoryview(bytes(8)))
