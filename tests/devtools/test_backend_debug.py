"""Delegation counts, beside ExecuTorch's."""

import pandas as pd
import pytest

from tests.devtools import exported

pytestmark = pytest.mark.torch


def test_delegation_counts_are_theirs():
    mine, other = exported.stages().delegation
    assert mine.get_summary() == other.get_summary()
    pd.testing.assert_frame_equal(mine.get_operator_delegation_dataframe(), other.get_operator_delegation_dataframe())
