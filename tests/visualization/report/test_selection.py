"""What a click selects, and that each thing has one figure, in real Chromium."""

import re

import pytest
import torch
from torch import nn

import etscope
from tests import oracle
from tests.retiming import retimed, slowing
from tests.stored import stored

pytestmark = pytest.mark.torch


@pytest.fixture
def encoder(tmp_path):
    return retimed(stored("encoder_xnnpack"), tmp_path / "new", seed=0, slower=slowing("layer_norm", 40))


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """A hundred layers, whose ReLUs are fused, and whose tanh is a speck."""
    folder = tmp_path_factory.mktemp("deep")
    blocks = (nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8), nn.Tanh()) for _ in range(25))
    oracle.capture(folder / "real", nn.Sequential(*blocks), (torch.randn(1, 8),), xnnpack=True)
    return retimed(folder / "real", folder / "capture", seed=0, slower=slowing("Tanh", 0.01))


def facts(page):
    return dict(zip(*(page.locator(f"#details {tag}").all_inner_texts() for tag in ("dt", "dd")), strict=True))


def cells(row):
    return row.locator("td").all_inner_texts()


def test_each_row_and_op_and_tensor_shows_its_own_details(page_of, encoder, tmp_path):
    page = page_of(encoder, "--baseline", retimed(stored("encoder_xnnpack"), tmp_path / "base", seed=1))
    for table in ("layer-table", "diff-table"):
        for row in page.locator(f"#{table} tbody tr").all()[:40:3]:
            row.dispatch_event("click")
            assert cells(row)[1].split(" + ")[0] == facts(page).get("op", facts(page)["event"])
    page.locator("#layer-table tr[data-module='blocks.0']").first.dispatch_event("click")
    for unit in page.locator("#graph-canvas [data-node][data-module='blocks.0']").all()[::2]:
        unit.dispatch_event("click")
        op = unit.locator("title").text_content().split()[1]
        assert page.inner_text("#details h2") == f"{op} in blocks.0"
        assert facts(page).get("op", op).replace("et_view", "view_copy") == op
    for tensor in page.locator(".arena [data-selects]").all()[::5]:
        tensor.dispatch_event("click")
        _, op, kind = re.fullmatch(r"(.*) (\w+): (.*), .*", tensor.text_content()).groups()
        assert page.inner_text("#details h2").startswith(kind) and facts(page).get("made by", "input") == op
        assert page.locator(".arena .selected").count() == 1


def test_a_finding_selects_its_events_and_has_their_figure(page_of, encoder):
    page = page_of(encoder)
    for card in page.locator(".finding.time").all():
        card.click()
        share = float(card.locator("> b").inner_text()[:-1])
        rows = [float(cells(row)[4][:-1]) for row in page.locator("#layer-table .selected").all()]
        assert sum(rows) == pytest.approx(share, abs=0.05 * len(rows) + 0.05) or "its size" in card.inner_text()
    page.locator(".finding").first.click()
    assert facts(page)["op"] == "native_layer_norm"
    assert facts(page)["its cost"].split()[0] == page.locator(".finding > b").first.inner_text()


def is_seen(page, view):
    canvas, box = page.locator(view).bounding_box(), page.locator(f"{view} .selected").first.bounding_box()
    return box["width"] >= 5 and canvas["x"] <= box["x"] and box["x"] + 5 <= canvas["x"] + canvas["width"]


def test_small_and_fused_layers_are_marked_and_zoomed_views_follow(page_of, deep):
    page = page_of(deep)
    page.click("#icicle-boxes [data-module='2']")
    for _ in range(4):
        page.click("#timeline >> text=Zoom in")
    page.fill("#layers input", "20.3 tanh")
    page.click("#layer-table tbody tr")
    assert is_seen(page, "#icicle-boxes") and is_seen(page, "#timeline-boxes")
    page.click("#graph-canvas .unit[data-module='20.1']")
    assert page.inner_text("#details h2") == "relu in 20.1"
    assert is_seen(page, "#icicle-boxes") and is_seen(page, "#timeline-boxes")


def test_zoom_in_goes_to_the_selected_module(page_of, deep):
    page = page_of(deep)
    page.click("#icicle-boxes [data-module='20']")
    for _ in range(3):
        page.click("#timeline >> text=Zoom in")
    canvas, box = (page.locator(each).bounding_box() for each in ("#timeline-boxes", "#timeline-boxes [title='20']"))
    assert box["x"] + box["width"] / 2 == pytest.approx(canvas["x"] + canvas["width"] / 2, abs=3)


def test_the_mark_is_dark_on_the_pale_boxes_in_dark_mode(page_of, deep):
    page = page_of(deep, color_scheme="dark")
    page.click("#layer-table tbody tr")
    colour = page.locator("#icicle-boxes .selected").evaluate("box => getComputedStyle(box).outlineColor")
    red, green, blue = map(int, re.findall(r"\d+", colour))
    assert 0.2 * red + 0.7 * green + 0.1 * blue < 64


@pytest.mark.parametrize("width", [1000, 600])
def test_the_panel_does_not_cover_the_focused_row(page_of, deep, width):
    page = page_of(deep, width=width)
    page.locator("#layer-table tbody tr").first.focus()
    for key in ["ArrowDown"] * 20 + ["Enter", "ArrowDown"]:
        page.keyboard.press(key)
    row = page.locator("#layer-table tr:focus").bounding_box()
    assert page.evaluate(f"document.elementFromPoint({row['x'] + 9}, {row['y'] + row['height'] - 3}).tagName") == "TD"


def test_sorting_and_searching(page_of, encoder):
    page = page_of(encoder)
    scroller, total = page.locator("#layers .scroll").first, page.locator("#layer-table tbody tr").count()
    for act in (lambda: page.click("#layer-table th[data-field=op] button"), lambda: page.fill("#layers input", "s")):
        scroller.evaluate("node => (node.scrollTop = 500)")
        act()
        assert scroller.evaluate("node => node.scrollTop") == 0
    for text in ("(root)", "0.400 ms", "models.py:42 bmm"):
        page.fill("#layers input", text)
        rows = [" ".join(cells(row)) for row in page.locator("#layer-table tbody tr").all()]
        assert all(word in row for row in rows for word in text.split())
        assert page.inner_text("#layers [role=status]") == f"{len(rows)} of {total} rows match"
    assert len(rows) == 4


def test_a_conclusive_regression_comes_first_and_the_gains_next(page_of, tmp_path):
    def slower(name, instruction, run):
        return 3 if "F32) IGEMM #3" in name else 0.5 if "DWConv" in name else 1

    base = retimed(stored("conv_xnnpack"), tmp_path / "last-week", seed=0)
    page = page_of(retimed(stored("conv_xnnpack"), tmp_path / "new", seed=1, slower=slower), "--baseline", base)
    assert "Verdict: regression" in page.inner_text("#comparison") and "last-week" in page.inner_text("#sides")
    first, second = (cells(row) for row in page.locator("#diff-table tbody tr").all()[:2])
    assert (first[0], first[-1], second[0], second[-1]) == ("stages.1.spread", "regression", "smooth", "improvement")
    (change,) = [text for text in second if text.endswith("%")]
    assert int(change[:-1]) == pytest.approx(100 * float(second[3]) / float(second[2]) - 100, abs=1)


def test_back_returns_to_the_method_that_was_shown(page_of, tmp_path):
    page = page_of(stored("two_methods"))
    page.select_option("#method", "second")
    (tmp_path / "other.html").write_text("<link rel=icon href='data:,'>")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    assert page.input_value("#method") == "second" and "second, median" in page.inner_text("#summary .tiles")


def test_the_peak_measured_memory_and_what_compare_found(page_of, tmp_path):
    inspector = etscope.profile(nn.Linear(8, 8), (torch.randn(1, 8),), runtime="executorch", folder=tmp_path / "one")
    page = page_of(tmp_path / "one")
    assert "measured" in page.inner_text("#memory-kinds")
    assert page.locator("#peak-table tbody tr").count() == inspector.memory()["at_peak"].sum() > 0
    etscope.compare(stored("conv_xnnpack"), stored("conv_int8"), time_limit=0.1, folder=tmp_path / "pair")
    page = page_of(tmp_path / "pair/new", "--baseline", tmp_path / "pair/base")
    text = page.inner_text("#comparison")
    assert all(words in text for words in ("They ran in pairs", "paired loads", "Size: ", "Outputs: regression"))
    assert "Outputs: regression" in page.inner_text("#summary")
