import pytest

from etscope import UsageError
from etscope.inspector.attribution.run_methods import expand_run_methods


@pytest.mark.parametrize(
    "text, expected",
    [("a,b*", "abbb"), ("a*,b", "aaab"), ("a, b * 3", "abbb"), ("a,b", "abab"), (["a*0", "b*"], "bbbb")],
)
def test_names_fill_the_runs(text, expected):
    assert expand_run_methods(text, 4, "capture") == list(expected)


@pytest.mark.parametrize("text", ["a,b,c", "a*5,b*", "a*,b*", "a*0", "a,,b*", "*", "a*x"])
def test_a_list_that_does_not_fit_is_refused(text):
    with pytest.raises(UsageError, match="capture: run_methods .* does not fit 4 runs"):
        expand_run_methods(text, 4, "capture")
