import numpy as np
import pandas as pd
import pytest

from etscope.support.distinct import by_sorting


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint64])
@pytest.mark.parametrize("size", [0, 1, 500])
def test_sorting_numbers_values_as_pandas_does(dtype, size):
    values = np.random.default_rng(size).integers(-20, 20, size).astype(dtype)
    for ours, theirs in zip(by_sorting(values), pd.factorize(values), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
