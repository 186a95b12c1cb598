"""The `etscope_profile` fixture. Nothing but pytest is imported until a test asks for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--etscope-update", action="store_true", help="Write etscope baselines instead of checking against them."
    )


class Profiled:
    """A model's capture, and assertions on it. Paths are relative to the test's file."""

    def __init__(self, inspector: Any, runtime: str, request: pytest.FixtureRequest) -> None:
        self.inspector, self._runtime, self._request = inspector, runtime, request

    def assert_no_regression(self, baseline: str | Path, *, strict: bool = False, **limits: Any) -> None:
        """`limits` are those of `etscope.diff`."""
        __tracebackhide__ = True
        import etscope

        path = self._request.path.parent / baseline
        if self._request.config.getoption("--etscope-update"):
            etscope.save_baseline(self.inspector, path)
            return
        if not path.exists():
            pytest.fail(f"There is no baseline {path}. Run pytest --etscope-update to make it.", pytrace=False)
        result = etscope.diff(path, self.inspector, **limits)
        if result.verdict == "regression" or (strict and result.verdict == "inconclusive"):
            pytest.fail(f"{result!r}\nIf this is intended, run pytest --etscope-update.", pytrace=False)

    def assert_within(self, budgets: Any = None) -> None:
        """`budgets` is a TOML file, a dict or a list of dicts; by default the project's pyproject.toml."""
        __tracebackhide__ = True
        from etscope.visualization.comparisons import budget_text

        source = self._request.path.parent / budgets if isinstance(budgets, str | Path) else budgets
        table = self.inspector.check(self._request.config.rootpath / "pyproject.toml" if source is None else source)
        if table.attrs["verdict"] != "passed":
            pytest.fail(budget_text(table), pytrace=False)

    def assert_verifies(self, bundle: str | Path, **tolerances: Any) -> None:
        """Run a bundle's cases on the program that was just exported. `tolerances` are those of `verify`."""
        __tracebackhide__ = True
        from etscope.support.results import PassOrFail
        from etscope.visualization.verification import verification_text
        from etscope.workflows.bundles import verify_capture

        cases = verify_capture(self.inspector, self._request.path.parent / bundle, self._runtime, **tolerances)
        if cases.verdict is PassOrFail.FAILED:
            pytest.fail(verification_text(cases), pytrace=False)


@pytest.fixture
def etscope_profile(request: pytest.FixtureRequest) -> Callable[..., Profiled]:
    """`etscope_profile(model, inputs, runtime=...)` takes the arguments of `etscope.profile`; `runtime` is required."""

    def profile(model: Any, inputs: Any = None, *, runtime: str, **options: Any) -> Profiled:
        import etscope

        return Profiled(etscope.profile(model, inputs, runtime=runtime, **options), runtime, request)

    return profile
