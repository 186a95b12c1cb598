"""The `etscope_profile` fixture. Nothing but pytest is imported until a test asks for it."""

from collections.abc import Callable
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from etscope.inspector.inspector import Inspector
    from etscope.inspector.regression.diff import Diff
    from etscope.targets.choosing import Place


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--etscope-update", action="store_true", help="Write etscope baselines instead of checking against them."
    )


class Profiled:
    """A model's capture, as `inspector`, and assertions on it. Paths are relative to the test's file."""

    def __init__(self, inspector: "Inspector", place: "Place", request: pytest.FixtureRequest) -> None:
        self.inspector = inspector
        self._place = place
        self._config = request.config
        self._folder = request.path.parent

    def assert_no_regression(self, baseline: str | Path, *, strict: bool = False, **limits: Any) -> None:
        """Fail if the model is slower than a baseline. `pytest --etscope-update` writes the baseline instead.

        Args:
            baseline: The baseline's JSON file.
            strict: Fail on an inconclusive result too.
            **limits: Arguments of `etscope.diff`, such as `threshold`.
        """
        __tracebackhide__ = True
        import etscope

        path = self._folder / baseline
        if self._config.getoption("--etscope-update"):
            etscope.save_baseline(self.inspector, path, force=True)  # Version control may have changed it.
            return
        if not path.exists():
            pytest.fail(f"There is no baseline {path}. Run pytest --etscope-update to make it.", pytrace=False)
        _require_no_regression(etscope.diff(path, self.inspector, **limits), strict)

    def assert_not_slower_than(self, base: str | Path, *, strict: bool = False, **options: Any) -> None:
        """Fail where `compare` with another program would. `--etscope-update` saves the model there instead.

        Args:
            base: A folder with the program and its record.
            strict: Fail on an inconclusive result too.
            **options: Arguments of `etscope.compare`, such as `threshold` or `accept`.
        """
        __tracebackhide__ = True
        import etscope

        path = self._folder / base
        if self._config.getoption("--etscope-update"):
            self.inspector.save(path)
            return
        if not path.exists():
            pytest.fail(f"There is no program in {path}. Run pytest --etscope-update to save one.", pytrace=False)
        _require_no_regression(etscope.compare(path, self.inspector, **asdict(self._place) | options), strict)

    def assert_within(self, budgets: Any = None) -> None:
        """Fail if the model exceeds a budget.

        Args:
            budgets: A TOML file, a dict that is one budget, or a list of dicts; by default the project's
                pyproject.toml.
        """
        __tracebackhide__ = True
        from etscope.inspector.inspector import profile_of
        from etscope.inspector.regression.budgets import check_budgets
        from etscope.support.results import PassOrFail
        from etscope.visualization.budgets import budget_text

        if budgets is None:
            budgets = self._config.rootpath / "pyproject.toml"
        elif isinstance(budgets, str | Path):
            budgets = self._folder / budgets
        check = check_budgets(profile_of(self.inspector), budgets)
        if check.verdict is PassOrFail.FAILED:
            pytest.fail(budget_text(check), pytrace=False)

    def assert_verifies(self, bundle: str | Path, **tolerances: Any) -> None:
        """Fail unless the program that was just exported gives a bundle's expected outputs.

        Args:
            bundle: The .bpte file whose cases to run.
            **tolerances: `rtol`, `atol`, `tolerances`, `reset_state` and `data`, as `bundled_program.verify` has them.
        """
        __tracebackhide__ = True
        from etscope.support.results import PassOrFail
        from etscope.visualization.verification import verification_text
        from etscope.workflows.bundles import verify_capture

        cases = verify_capture(self.inspector, self._folder / bundle, self._place, **tolerances)
        if cases.verdict is PassOrFail.FAILED:
            pytest.fail(verification_text(cases), pytrace=False)


def _require_no_regression(result: "Diff", strict: bool) -> None:
    __tracebackhide__ = True
    if not result.passed or (strict and result.verdict == "inconclusive"):
        pytest.fail(f"{result!r}\nTo make this the new base, run pytest --etscope-update.", pytrace=False)


@pytest.fixture
def etscope_profile(request: pytest.FixtureRequest) -> Callable[..., Profiled]:
    """`etscope_profile(model, inputs, ...)` takes `etscope.profile`'s arguments, and needs `runtime` or `device`."""

    def profile(model: Any, inputs: Any = None, **options: Any) -> Profiled:
        import etscope
        from etscope.targets.choosing import Place

        place = Place(**{field.name: options.get(field.name) for field in fields(Place)})
        if place.runtime is None and not place.has_runner:
            raise TypeError("etscope_profile needs `runtime=` or `device=`, since its times mean nothing without one")
        return Profiled(etscope.profile(model, inputs, **options), place, request)

    return profile
