"""A program that was written against a release keeps working."""

import json
import operator
from importlib import import_module

import pytest

import etscope
from tests.release import answers, surface
from tests.stored import RELEASE_2

pytestmark = pytest.mark.torch

RELEASE = RELEASE_2  # It kept all that the one before it had.
API = json.loads((RELEASE / "api.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")

# By command, the flags that the changelog lists as gone.
GONE = {
    "": ["--output", "--backends", "--min-snr-db"],
    **dict.fromkeys(["inspect", "triage", "diff", "baseline save", "convert"], ["--debug-buffer"]),
    "numerics": ["--ticks", "--clock-hz"],
    "memory": ["--debug-buffer", "--run-methods", "--phases", "--ticks", "--clock-hz"],
}

# The names that the release's API page lists in prose.
NAMES = {
    "etscope": """Diff.verdict Diff.notes TensorData.numpy Inspector.methods Inspector.notes EtscopeError FormatError
        MismatchError UsageError ExportError ExecutionError __version__""",
    "etscope.export": "Lowered.buffer Lowering.options Region Graph.users Node.argument Ref",
    "etscope.runtime": "Program.method_names Method.backend_options Backend.options Option Context.now",
    "etscope.bundled_program": "Bundle.program Bundle.suites Verification.passed Verification.verdict",
    "etscope.visualization": """plot_icicle plot_timeline plot_latency plot_distribution plot_roofline plot_memory
        plot_errors plot_values""",
    "etscope.backends.events": """EventReader.explain EventReader.recognises DelegateSite LoggedEvent Kernel
        mapped_kernel""",
    "etscope.devtools": "Inspector ETRecord generate_etrecord parse_etrecord BundledProgram",
    "etscope.devtools.inspector": "Inspector EventBlock Event PerfData TimeScale compare_results",
    "etscope.devtools.inspector.numerical_comparator": """NumericalComparatorBase L1Comparator MSEComparator
        SNRComparator""",
    "etscope.devtools.inspector.inspector_cli": "main",
    "etscope.devtools.etrecord": "ETRecord generate_etrecord parse_etrecord",
    "etscope.devtools.bundled_program.config": "MethodTestCase MethodTestSuite",
    "etscope.devtools.bundled_program.core": "BundledProgram",
    "etscope.devtools.bundled_program.serialize": "serialize_from_bundled_program_to_flatbuffer",
    "etscope.devtools.backend_debug": "get_delegation_info print_delegation_info DelegationBreakdown",
}


@pytest.mark.parametrize("name", API["functions"])
def test_a_function_takes_the_released_arguments(name):
    released, today = API["functions"][name], surface.signatures([name])[name]
    assert [each for each in released if each not in today] == []
    positional = [each for each in released if each["kind"] in POSITIONAL]
    assert today[: len(positional)] == positional
    assert [each["name"] for each in today if each not in released and each["default"] is None] == []


@pytest.mark.parametrize("name", API["commands"])
def test_a_command_takes_the_released_flags(name):
    released, today = API["commands"][name], surface.commands()[name]
    required = sorted("-o" if flag == "--output" else flag for flag in released["required"])
    assert (today["arguments"], today["required"]) == (released["arguments"], required)
    kept = {flag: default for flag, default in released["flags"].items() if flag not in GONE[""] + GONE.get(name, [])}
    assert kept.items() <= (today["flags"] | ({"--processes": "3"} if name == "bench" else {})).items()


def any_case(dtypes):
    """pandas' `Int64` and `int64` hold the same where nothing is null."""
    return {(column, dtype.lower()) for column, dtype in dtypes.items()}


def test_tables_have_the_released_columns_and_attrs():
    today = answers.table_shapes(RELEASE)
    for name, released in API["tables"].items():
        assert any_case(released["columns"]) <= any_case(today[name]["columns"]), name
        assert released["attrs"].items() <= today[name]["attrs"].items(), name


@pytest.mark.parametrize("module", NAMES)
def test_the_released_names_exist(module):
    for name in NAMES[module].split():
        assert operator.attrgetter(name)(import_module(module)) is not None


def test_an_error_has_its_three_parts(tmp_path):
    with pytest.raises(etscope.FormatError) as caught:
        etscope.Inspector.open(tmp_path / "absent")
    assert (caught.value.subject, caught.value.cause) == (str(tmp_path / "absent"), "no such file")
    assert str(caught.value).endswith(caught.value.remedy)
