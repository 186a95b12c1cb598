"""The report's graph, in real Chromium."""

import pytest
import torch
from torch import nn

import etscope
from etscope.inspector.inspector import profile_of
from tests import models, oracle
from tests.generations import generation
from tests.retiming import retimed
from tests.stored import stored

pytestmark = pytest.mark.torch

# Whether each edge starts on the border of the box that it names, and ends on the other's.
EDGES_TOUCH = """() => [...document.querySelectorAll("#graph-canvas path")].map((path) => {
  const box = (name) => document.querySelector(`#graph-canvas .unit:is([data-node="${name}"], [aria-expanded][data-module="${name}"])`);
  const touches = (length, name) => {
    const { x, y } = path.getPointAtLength(length).matrixTransform(path.getScreenCTM());
    const { left, right, top, bottom } = box(name).querySelector("rect").getBoundingClientRect();
    return x > left - 2 && x < right + 2 && y > top - 2 && y < bottom + 2;
  };
  return touches(0, path.dataset.from) && touches(path.getTotalLength() - 7, path.dataset.to);
})"""  # noqa: E501


def open_all(page):
    while (closed := page.locator("#graph-canvas .unit[aria-expanded]")).count():
        closed.first.dispatch_event("click")


def values_of(page, selector, attribute):
    return page.locator(selector).evaluate_all(f"nodes => nodes.map((node) => node.dataset.{attribute})")


def test_every_op_is_drawn_and_every_edge_joins_the_ops_that_the_record_joins(page_of):
    page, graph = page_of(stored("encoder_xnnpack")), etscope.Inspector.open(stored("encoder_xnnpack")).graph()
    assert all(page.evaluate(EDGES_TOUCH))
    open_all(page)
    assert set(values_of(page, "#graph-canvas .unit", "node")) == set(graph["node"])
    drawn = zip(*(values_of(page, "#graph-canvas path", end) for end in ("from", "to")), strict=True)
    assert set(drawn) == {(feeder, row.node) for row in graph.itertuples() for feeder in row.inputs}
    assert all(page.evaluate(EDGES_TOUCH))


def test_what_is_not_drawn_is_delegated_and_is_counted(page_of):
    page, graph = page_of(stored("encoder_int8")), etscope.Inspector.open(stored("encoder_int8")).graph()
    open_all(page)
    hidden = graph[~graph["node"].isin(values_of(page, "#graph-canvas .unit", "node"))]
    assert set(hidden["backend"]) == {"XnnpackBackend"}
    assert f"Not drawn: {len(hidden)} ops" in page.inner_text("#graph")


@pytest.mark.parametrize("name", ["encoder_xnnpack", "encoder_int8", "llama"])
def test_no_op_is_put_in_a_call_that_runs_before_its_input_is_made(name):
    inspector = etscope.Inspector.open(stored(name))
    graph = inspector.graph().dropna(subset="delegate").drop_duplicates("node").set_index("node")
    for row in graph.itertuples():
        assert all(graph["delegate"][each] <= row.delegate for each in row.inputs if each in graph.index), row.Index
    assert len(graph) > len(profile_of(inspector).models["forward"].maps.delegates)


def test_the_inputs_and_users_of_the_selection(page_of):
    page = page_of(stored("conv_xnnpack"))
    open_all(page)
    page.locator("#graph-canvas .unit[data-module='stages.0']:has-text('add')").click()
    assert page.inner_text("#details h2") == "add in stages.0"
    inputs, users = (page.locator(f"#selected-{side} li").all_inner_texts() for side in ("inputs", "users"))
    assert (inputs, users) == (["max_pool2d (root)", "batch_norm stages.0.norm"], ["relu stages.0"])
    assert page.locator("#graph-canvas path.linked").count() == page.locator("#graph-canvas .neighbour").count() == 3
    page.click("#selected-users button")
    assert page.inner_text("#details h2") == "relu in stages.0"


def test_zoom_fit_and_a_click_on_a_frames_background(page_of):
    page = page_of(stored("conv_xnnpack"))
    open_all(page)
    picture, canvas = page.locator("#graph-canvas svg"), page.locator("#graph-canvas").bounding_box()
    assert picture.bounding_box()["height"] > canvas["height"]
    page.click("#graph >> text=Fit")
    fitted = picture.bounding_box()["height"]
    assert 0.9 * canvas["height"] < fitted <= canvas["height"]
    units = page.locator("#graph-canvas .unit").count()
    frame = page.locator("#graph-canvas .frame").first
    frame.click(position={"x": frame.bounding_box()["width"] - 4, "y": frame.bounding_box()["height"] - 6})
    assert page.locator("#graph-canvas .unit").count() == units
    page.locator("#graph-canvas .frame-title").first.click()
    assert page.locator("#graph-canvas .unit").count() < units
    before = picture.bounding_box()["height"]
    page.click("#graph >> text=Zoom in")
    assert picture.bounding_box()["height"] > 1.3 * before


def test_two_backends(page_of, tmp_path):
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Sigmoid(), nn.Softmax(0)).eval()
    etscope.profile(model, (torch.randn(2, 64),), backends=["lowbit", "fused"], runs=2, folder=tmp_path / "capture")
    page = page_of(tmp_path / "capture")
    page.select_option("#graph-colour", "backend")
    backends = set(etscope.Inspector.open(tmp_path / "capture").graph()["backend"])
    fills = page.locator("#graph-canvas .unit rect").evaluate_all("all => all.map((each) => each.style.fill)")
    assert len(set(fills)) == len(backends) > 1
    assert all(name in page.inner_text("#graph .legend") for name in backends)


def test_an_undelegated_constant_is_drawn(page_of, tmp_path):
    model = models.Function(lambda table, mix, x: mix(x + table(torch.arange(4))), nn.Embedding(4, 8), nn.Linear(8, 8))
    oracle.capture(tmp_path / "real", model, (torch.randn(4, 8),), xnnpack=True)
    page = page_of(retimed(tmp_path / "real", tmp_path / "capture", seed=0))
    assert "embedding" in page.locator("#graph-canvas .unit[data-module='layers.0']").text_content()


def test_a_language_model_opens_at_its_first_block(page_of, tmp_path):
    page = page_of(generation("stalls", tmp_path / "capture"))
    canvas = page.locator("#graph-canvas").bounding_box()
    block = page.locator('#graph-canvas .unit[data-module="layers.0"]').bounding_box()
    assert 0 <= block["x"] - canvas["x"] <= canvas["width"] - block["width"]
    assert 0 <= block["y"] - canvas["y"] <= canvas["height"] - block["height"]
