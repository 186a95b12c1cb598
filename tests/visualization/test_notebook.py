import nbformat
import pandas as pd
import pytest

from etscope.visualization import notebook
from tests.stored import ROOT


def test_a_table_leaves_out_empty_columns_and_keeps_names_as_text():
    html = notebook.table(pd.DataFrame({"module": ["<b>"], "source": ["a/b.py:3"], "op": [None], "share": [0.5]}))
    assert html.count("<th ") == 3
    assert '<td style="text-align:left">&lt;b&gt;</td><td style="text-align:left">b.py:3</td>' in html
    assert '<td style="text-align:right">50.0%</td>' in html


# The regression notebook times real runs, so which verdict it reaches is not for a test to say.
@pytest.mark.torch
@pytest.mark.parametrize(
    "name, shown",
    [("triage", "% delegated"), ("numerics", "cases give the expected outputs"), ("regression", "Verdict: ")],
)
def test_the_example_notebooks_run(tmp_path, name, shown):
    from nbclient import NotebookClient

    example = nbformat.read(ROOT / f"examples/{name}.ipynb", 4)
    executed = NotebookClient(example, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output.get("data", {}) for cell in executed.cells for output in cell.get("outputs", ())]
    assert any(shown in output.get("text/html", "") for output in outputs)
    assert any("image/png" in output for output in outputs)
