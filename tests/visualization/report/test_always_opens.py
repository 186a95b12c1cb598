"""Every report opens, and all in it can be chosen and opened, in real Chromium. `open_page` fails on any error."""

import re

import pytest
import torch
from torch import nn

import etscope
from etscope.visualization.report import writing
from tests import oracle
from tests.generations import generation
from tests.pretrained import minilm
from tests.retiming import rescaled, retimed
from tests.stored import DATA, RELEASES, device, stored

pytestmark = pytest.mark.torch

TRACES = [*DATA.glob("captures/*/trace.etdp"), *DATA.glob("devices/*/trace.etdp")]
TRACES += [trace for release in RELEASES for trace in release.glob("*/trace.etdp")]

# In each method, phase and clock. It gives the boxes that overlap a neighbour, and the number of ops that are drawn.
USE_EVERYTHING = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  const click = (node) => node.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  const choose = (id, index) => {
    document.getElementById(id).selectedIndex = index;
    document.getElementById(id).dispatchEvent(new Event("change"));
  };
  let [overlaps, ops] = [0, 0];
  for (let method = 0; method < all("#method option").length; method++) {
    choose("method", method);
    for (let clock = 0; clock < all("#clock option").length; clock++) {
      choose("clock", clock);
      for (const more of all("button").filter((button) => button.textContent === "Show more")) click(more);
      for (const row of all("tr[data-selects], .finding")) click(row);
      for (let closed; (closed = document.querySelector("#graph-canvas .unit[aria-expanded]")); ) click(closed);
      const boxes = all("#graph-canvas .unit > rect").map((rect) => rect.getBoundingClientRect());
      const meet = (a, b) => a.left < b.right - 2 && b.left < a.right - 2 && a.top < b.bottom - 2 && b.top < a.bottom - 2;
      overlaps += boxes.filter((box, index) => boxes.slice(index + 1).some((other) => meet(box, other))).length;
      ops += boxes.length;
    }
  }
  return { overlaps, ops, failures: all(".failure").length };
}"""  # noqa: E501


def use_everything(page):
    found = page.evaluate(USE_EVERYTHING)
    assert (found["overlaps"], found["failures"]) == (0, 0)
    assert page.locator("#layer-table tbody tr").count() > 0
    return found["ops"]


@pytest.mark.parametrize("trace", sorted(TRACES), ids=lambda trace: "-".join(trace.parts[-3:-1]))
def test_every_stored_capture(page_of, trace):
    use_everything(page_of(trace.parent))


def test_a_generation_against_a_baseline(page_of, tmp_path):
    folder = generation("stalls", tmp_path / "capture")
    assert use_everything(page_of(folder, "--baseline", folder)) > 200


def test_a_pretrained_transformer(page_of, tmp_path):
    inspector = etscope.profile(*minilm(32), runs=3, folder=tmp_path / "capture")
    page = page_of(tmp_path / "capture")
    assert page.title().startswith("BertModel")
    assert use_everything(page) == len(inspector.graph())


def test_a_long_program_with_no_record_opens_in_parts(page_of, tmp_path):
    oracle.capture(tmp_path / "capture", nn.Sequential(*(nn.Tanh() for _ in range(150))), (torch.ones(2),))
    (tmp_path / "capture/model.etrecord").unlink()
    page = page_of(tmp_path / "capture")
    assert page.locator("#graph-canvas .unit").count() == 3
    assert use_everything(page) == 150


@pytest.mark.parametrize("broken", ["function layOut(root, open) {", "function reveal(chosen) {"])
def test_a_section_fails_alone(browser, monkeypatch, broken):
    read = writing._asset
    monkeypatch.setattr(writing, "_asset", lambda name: read(name).replace(broken, broken + "throw Error('planted');"))
    page = browser.new_page()
    page.set_content(etscope.Inspector.open(stored("conv")).report().html)
    page.click("#layer-table tbody tr[data-module]")
    assert page.locator(".failure").count() == 1 and "planted" in page.inner_text("#graph")
    assert page.locator("#icicle-boxes .selected").count() == 1 and "typical" in page.inner_text("#details")


def test_the_choice_survives_a_link_back_and_a_reload(page_of, tmp_path):
    for capture, picker in ((stored("two_methods"), "#method"), (device("vulkan-cnn"), "#clock")):
        page = page_of(capture)
        page.select_option(picker, index=1)
        chosen = page.input_value(picker)
        page.click("nav >> text=Graph")
        for move in (page.reload, page.go_back, page.go_forward):
            move()
            assert page.input_value(picker) == chosen


def test_in_a_notebook_links_stay_inside_the_cell(open_page, tmp_path):
    cell = etscope.Inspector.open(stored("two_methods")).report()._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<link rel=icon href='data:,'>{cell}<div style='height:3000px'></div>")
    page = open_page(tmp_path / "notebook.html")
    (frame,) = page.main_frame.child_frames
    frame.select_option("#method", "second")
    frame.click("nav >> text=Graph")
    assert frame.url == "about:srcdoc" and "#" not in page.url and page.evaluate("scrollY") == 0
    assert 0 < frame.evaluate("document.getElementById('graph').getBoundingClientRect().top") < 150


def test_dragging_opens_nothing_and_opening_shows_the_ops(page_of):
    page = page_of(stored("llama"))
    closed = page.locator("#graph-canvas .unit[aria-expanded][data-module='layers.0']")
    closed.hover()
    box = closed.bounding_box()
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] - 20, steps=8)
    page.mouse.up()
    assert closed.count() == 1
    for module in ("layers.0", "layers.0.attention"):
        page.click(f"#graph-canvas .unit[aria-expanded][data-module='{module}']")
        canvas = page.locator("#graph-canvas").bounding_box()
        inside = [unit.bounding_box() for unit in page.locator(f"#graph-canvas .unit[data-module^='{module}']").all()]
        assert any(
            0 <= box["x"] - canvas["x"] <= canvas["width"] - 190 and 0 <= box["y"] - canvas["y"] <= 560
            for box in inside
        )


def test_the_keyboard_keeps_names_and_the_selection_in_view(page_of):
    page = page_of(stored("llama"), width=800)
    chosen = page.locator("#layer-table tbody tr").nth(60)
    chosen.click(position={"x": 5, "y": 5})
    page.focus("#layer-table th[data-field=source] button")
    page.keyboard.press("Tab")
    assert chosen.evaluate("row => row === document.activeElement")
    page.keyboard.press("ArrowDown")
    name, window = page.locator("#layer-table tr:focus td").first, page.locator("#layers .scroll").first
    assert name.bounding_box()["x"] >= window.bounding_box()["x"] - 1


def test_a_finding_has_one_figure_on_any_clock(page_of, tmp_path):
    page = page_of(rescaled(device("vulkan-llama"), tmp_path / "capture", seed=0, runs=6))
    assert page.locator(".finding.time").count() > 1
    for card in page.locator(".finding.time").all():
        card.click()
        assert re.findall(r"[\d.]+%", page.inner_text("#details")) == [card.locator("> b").inner_text()]


def test_a_comparisons_row_selects_all_that_it_timed(page_of, tmp_path):
    base, new = (retimed(stored(name), tmp_path / name, seed=0) for name in ("conv", "conv_int8"))
    page = page_of(new, "--baseline", base)
    for row in page.locator("#diff-table tbody tr").all():
        row.click()
        after = float(row.locator("td").nth(3).inner_text() or 0)
        typical = page.locator("#layer-table .selected td:nth-child(4)").all_inner_texts()
        assert sum(float(text.split()[0]) for text in typical) == pytest.approx(after, rel=0.03)
