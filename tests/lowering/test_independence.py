"""The package runs inside a user's export command, which may have nothing else of etscope's."""

import ast
import sys
from pathlib import Path

import pytest

import etscope
from etscope.capture import names
from etscope.etrecord.graph import NOT_DELEGATED_KEY


def test_it_imports_only_the_standard_library_torch_and_executorch():
    imported = set()
    for path in Path(etscope.__file__).with_name("lowering").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {each.name for each in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module)
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {"torch", "executorch"}


@pytest.mark.torch
def test_the_names_that_it_repeats_are_the_readers():
    from etscope.lowering import recording, refusals

    assert (recording.PROGRAM, recording.RECORD, refusals.NOT_DELEGATED_KEY) == (
        names.PROGRAM,
        names.RECORD,
        NOT_DELEGATED_KEY,
    )
