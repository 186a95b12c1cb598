import pickle
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import nbformat
import pandas as pd
import pytest

import etscope
from etscope.inspector.inspector import profile_of
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import Status
from etscope.inspector.triage.tables import Triage
from etscope.support.notes import REFERENCE_TIMES
from etscope.visualization import notebook
from tests.pretrained import minilm
from tests.retiming import retimed, slowing
from tests.stored import RELEASE, ROOT, stored


def test_a_table_leaves_out_empty_columns_and_keeps_names_as_text():
    html = notebook.table(pd.DataFrame({"module": ["<b>"], "source": ["a/b.py:3"], "op": [None], "share": [0.5]}))
    assert html.count("<th ") == 3
    assert '<td style="text-align:left">&lt;b&gt;</td><td style="text-align:left">b.py:3</td>' in html
    assert '<td style="text-align:right">50.0%</td>' in html


class Shown(HTMLParser):
    """The text of what a notebook shows, and the headings of its table."""

    def __init__(self, result):
        super().__init__()
        self.text, self.headings = "", []
        self.feed(result._repr_html_())

    def handle_data(self, data):
        self.text += data + " "
        if self.lasttag == "th":
            self.headings.append(data)


@pytest.fixture
def inspector(tmp_path):
    return etscope.Inspector.open(
        retimed(stored("encoder_xnnpack"), tmp_path / "capture", seed=0, slower=slowing("layer_norm", 40))
    )


def test_findings_are_shown_whole_and_stay_a_data_frame(inspector):
    findings = inspector.triage()
    assert isinstance(findings, pd.DataFrame) and len(findings) > 1
    assert all(text in Shown(findings).text for text in (*findings["advice"], *findings["evidence"]))
    assert findings["advice"][0] in Shown(findings[["advice"]]).text
    assert findings["advice"].iloc[-1] not in Shown(findings.head(1)).text
    assert pickle.loads(pickle.dumps(findings)).equals(findings)


def test_a_long_table_shows_its_first_rows_and_few_columns(inspector):
    table = inspector.table()
    shown = Shown(table)
    assert f"15 of {len(table)} rows" in shown.text and len(shown.headings) <= 10
    assert set(table.dropna(axis=1, how="all")) <= set(re.findall(r"\w+", shown.text))  # The rest are named.


def test_an_empty_triage_says_so():
    assert "No findings" in Shown(Triage(rows=[], delegation=[]).to_frame()).text


def test_a_failed_check_shows_its_verdict(inspector):
    assert Shown(inspector.check({"max_ms": 1e-6})).text.startswith("failed: 0 of 1")


@pytest.mark.torch
def test_a_divergence_is_shown_among_many_rows_that_match():
    from etscope.inspector.numerics.analysis import numerics

    result = numerics(profile_of(etscope.Inspector.open(stored("conv"))), Request())
    assert Shown(result.to_frame()).text.startswith("match: ")
    rows = [result.rows[0]] * 100
    rows[70] = replace(rows[70], status=Status.DIVERGED, module="guilty")
    assert "guilty" in Shown(replace(result, rows=rows).to_frame()).text


@pytest.mark.parametrize("name", ["table", "samples", "triage", "delegation", "roofline", "timeline", "graph"])
def test_every_table_of_times_says_whose_they_are(name):
    table = getattr(etscope.Inspector.open(RELEASE / "fused"), name)()
    assert Shown(table).text.startswith(REFERENCE_TIMES)
    assert Shown(table.iloc[:, :2]).text.startswith(REFERENCE_TIMES)


def test_an_error_is_shown_as_its_message():
    with pytest.raises(etscope.FormatError) as caught:
        etscope.Inspector.open("no\x1b[2Jwhere")
    (line,) = caught.value._render_traceback_()
    assert caught.value.remedy in line and "\x1b" not in line


def test_completion_knows_the_plots():
    assert {"plot_icicle", "write_report"} <= set(dir(etscope.visualization))


POINTS = {
    "triage": ["attention guard", "Verdict: (improvement|accepted)", "forward: improvement", "<progress", "<iframe"],
    "numerics": ["match: ", r"diverged: first in bert\.encoder\.layer\.3\.output\.dense"],
    "regression": [
        r"Verdict: regression.*<tbody><tr><td[^>]*>bert\.encoder\.layer\.\d\.intermediate\.intermediate_act_fn"
    ],
}


@pytest.mark.torch
@pytest.mark.parametrize("name", POINTS)
def test_the_example_notebooks_reach_their_point(tmp_path, name):
    """They time real runs, but in pairs, and with changes far beyond any threshold."""
    from nbclient import NotebookClient

    minilm(32)
    shutil.copy(ROOT / "examples/minilm.py", tmp_path)
    shown = []

    class Client(NotebookClient):
        def process_message(self, message, cell, index):
            shown.append(message["content"].get("data", {}))
            return super().process_message(message, cell, index)

    example = nbformat.read(ROOT / f"examples/{name}.ipynb", 4)
    Client(example, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    html = "".join(output.get("text/html", "") for output in shown)
    assert [point for point in POINTS[name] if not re.search(point, html)] == []
    assert any("image/png" in output for output in shown)
