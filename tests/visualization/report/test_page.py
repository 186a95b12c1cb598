"""The HTML report, in real Chromium."""

import json
import shutil

import pytest
import torch

import etscope
from etscope.etdump.reader import read_trace
from etscope.etdump.writer import encode_trace
from etscope.visualization import write_report
from tests import faults, models, oracle
from tests.generations import generation
from tests.retiming import rescaled, retimed
from tests.stored import RELEASE, device, stored
from tests.visualization.embedded import data_of

pytestmark = pytest.mark.torch

RUNS = 8
HOSTILE = "</script><script>window['hacked']=1</script><img src=x onerror=alert(1)>"


def make_times_steady(folder, scratch):
    """Give each run seeded times in place of the clock's, and keep its tensors."""
    steady = read_trace(retimed(folder, scratch, seed=0, runs=RUNS) / "trace.etdp")
    trace = read_trace((folder / "trace.etdp").read_bytes())
    in_a_run = trace.profile.block > 0  # Block 0 is the method's load.
    trace.profile.start[in_a_run] = steady.profile.start
    trace.profile.end[in_a_run] = steady.profile.end
    (folder / "trace.etdp").write_bytes(encode_trace(trace))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("report")
    model, inputs = models.conv_net()
    model.stages[0].add_module(HOSTILE, model.stages[0].squeeze)
    del model.stages[0].squeeze
    model.stages[0].__class__ = type(
        "Renamed", (models.Bottleneck,), {"squeeze": property(lambda self: self._modules[HOSTILE])}
    )
    faults.capture_beside_record(folder, faults.with_fault(model, "stages.1.spread"), model, inputs, xnnpack=True)
    oracle.run(folder, [("forward", inputs)] * RUNS, debug_bytes=1 << 20)
    make_times_steady(folder, tmp_path_factory.mktemp("scratch") / "steady")
    write_report(etscope.Inspector.open(folder), folder / "report.html", baseline=folder)
    return folder / "report.html"


def column(page, number):
    return page.locator(f"#layer-table tbody td:nth-child({number})").all_inner_texts()


def test_sections_sorting_and_search(open_page, report):
    page = open_page(report)
    assert (
        page.locator("main h2").all_inner_texts()
        == "Summary Findings Comparison Layers Modules Timeline Graph Memory Numerics".split()
    )
    shares = [float(text[:-1]) for text in column(page, 5)]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(100, abs=1)
    page.click("#layer-table th[data-field=kind] button")
    assert column(page, 3) == sorted(column(page, 3))
    page.fill("#layers input", "STAGES.1 conv")
    assert sorted(column(page, 1)) == ["stages.1.spread", "stages.1.squeeze"]
    assert "diverged: first in stages.1.spread" in page.inner_text("#numerics")


def test_selection_is_shared_and_shows_shapes_and_stack(open_page, report):
    page = open_page(report)
    page.click("#numerics-table tbody tr:first-child")
    for view in ("layer-table", "graph-canvas", "weight-table", "diff-table", "icicle-boxes", "timeline-boxes"):
        assert {each.get_attribute("data-module") for each in page.locator(f"#{view} .selected").all()} == {
            "stages.1.spread"
        }, view
    assert all(text in page.inner_text("#details") for text in ("float32[1,8,8,12]", "self.spread(y)", "batch_norm"))
    page.keyboard.press("Escape")
    assert page.locator(".selected").count() == 0


def test_zooming_and_collapsing(open_page, report):
    page = open_page(report)
    box = page.locator("#icicle-boxes [data-module='stages.1']")
    narrow = box.bounding_box()["width"]
    box.click()
    assert narrow < 600
    assert box.bounding_box()["width"] == pytest.approx(page.locator("#icicle-boxes").bounding_box()["width"], abs=2)
    whole = page.inner_text("#timeline-axis")
    page.click("#timeline >> text=Zoom in")
    assert page.inner_text("#timeline-axis") != whole
    module = page.locator("#graph-canvas [aria-expanded][data-module='stages.1']")
    before = page.locator("#graph-canvas .unit").count()
    module.click()
    assert module.get_attribute("aria-expanded") == "false"
    assert page.locator("#graph-canvas .unit").count() < before
    module.click()
    assert page.locator("#graph-canvas path.boundary").count() == 2
    page.select_option("#graph-colour", "error")
    assert "255, 138, 101" in page.locator("#graph-canvas .unit[data-module='stages.1.spread'] rect").evaluate(
        "node => getComputedStyle(node).fill"
    )


def test_keyboard_and_themes(open_page, report):
    page = open_page(report, color_scheme="dark")
    page.focus("#layer-table th[data-field=source] button")
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert "selected" in page.get_attribute("#layer-table tbody tr:nth-child(2)", "class")
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(20, 23, 28)"
    page.click("#theme")
    assert page.evaluate(background) == "rgb(246, 247, 249)"


def test_a_module_named_like_a_script_is_text(open_page, report):
    page = open_page(report)
    page.fill("#layers input", "hacked")
    page.click("#layer-table tbody tr")
    assert HOSTILE in page.inner_text("#details h2")
    assert page.evaluate("window.hacked") is None
    assert page.locator("img").count() == 0


@pytest.mark.parametrize(
    "name, files", [("two_methods", ""), ("branch", ""), ("loop", ""), ("encoder_int8", "trace.etdp")]
)
def test_other_captures_draw(cli, open_page, tmp_path, name, files):
    capture = stored(name) / files
    cli("report", capture, "-o", tmp_path / "report.html")
    page = open_page(tmp_path / "report.html")
    if name == "two_methods":
        page.select_option("#method", "second")
    methods = etscope.Inspector.open(capture).table()["method"]
    assert len(column(page, 1)) == (methods != "first").sum()


def test_values_stay_out_unless_asked_for(cli, report):
    assert "values" not in data_of(report.read_text())["numerics"]["forward"]
    asked = cli("report", report.parent, "--values", "-o", "-")
    assert data_of(asked.out)["numerics"]["forward"]["values"]["reference"]
    assert "no effect" not in asked.err


def test_values_are_drawn_and_the_cause_is_given(page_of, report):
    page = page_of(report.parent, "--values")
    assert page.locator("#values circle").count() > 100
    assert page.inner_text("#cause").startswith("Cause: weights.")


def test_a_divergence_in_one_of_two_methods(page_of, tmp_path):
    (good, inputs), (bad, _) = models.chain(8, 8), models.chain(8, 4)
    folder = tmp_path / "capture"
    oracle.export(folder, {"good": (good, inputs), "bad": (bad, inputs)})
    oracle.export(folder, {"good": (good, inputs), "bad": (faults.with_fault(bad, "steps.0"), inputs)}, record=False)
    oracle.run(folder, [("good", inputs), ("bad", inputs)], debug_bytes=1 << 20)
    page = page_of(folder)
    assert page.inner_text("#numerics p").startswith("match") and "Weights: 288 B" in page.inner_text("#memory")
    page.click("#summary a:has-text('Numerics of bad diverged')")
    assert page.input_value("#method") == "bad" and "Weights: 144 B" in page.inner_text("#memory")
    assert page.inner_text("#numerics p").startswith("diverged: first in steps.0")


def page_of_device(open_page, name, folder):
    write_report(etscope.Inspector.open(rescaled(device(name), folder / name, seed=0, runs=2)), folder / "report.html")
    return open_page(folder / "report.html")


def test_the_page_opens_on_the_gpu_and_can_show_the_host(open_page, tmp_path):
    page = page_of_device(open_page, "vulkan-block", tmp_path)
    assert page.inner_text("#layers h2") == "Layers on the gpu clock"
    assert column(page, 1)[0] == "ffn.up"
    assert sum(float(text[:-1]) for text in column(page, 5)) == pytest.approx(100, abs=1)
    page.select_option("#clock", index=1)
    assert column(page, 2)[0] == "ETVK_COMPUTE_GRAPH_EXECUTE"
    assert "atan" in column(page, 2)
    assert sum(float(text[:-1]) for text in column(page, 5)) == pytest.approx(100, abs=1)


def test_an_opaque_call_shows_the_layers_that_it_holds(open_page, tmp_path):
    page = page_of_device(open_page, "openvino-block", tmp_path)
    assert page.is_hidden("#clock")
    page.fill("#layers input", "ffn.down")
    assert column(page, 2) == ["(delegate @2): norm2, ffn (3 layers), (root)"]
    page.click("#icicle-boxes button[title^='(delegate @2)']")
    assert "norm2, ffn.up, ffn.act, ffn.down" in page.inner_text("#details")


def test_each_phase_has_its_own_page(open_page, tmp_path):
    inspector = etscope.Inspector.open(generation("stalls", tmp_path))
    write_report(inspector, tmp_path / "report.html", baseline=tmp_path)
    page = open_page(tmp_path / "report.html")
    assert page.locator("#method option").all_inner_texts() == ["forward (prefill)", "forward (decode)"]
    for phase in inspector.phases:
        page.select_option("#method", label=f"forward ({phase})")
        assert page.locator(".finding").count() == len(inspector.triage(phase=phase))
        costliest = inspector.table(phase=phase).nlargest(1, "typical_time").iloc[0]
        assert f"{costliest['typical_share']:.1%}" in page.locator("#layer-table tbody tr").first.inner_text()
    assert "tokens a second" in page.locator("#summary").inner_text()


def test_a_language_model_has_the_split_that_inspect_prints(cli, page_of, tmp_path):
    folder = generation("stalls", tmp_path / "capture")
    printed = next(line for line in cli("inspect", folder).out.splitlines() if line.startswith("attention"))
    assert page_of(folder).locator("#split-table tbody tr").first.inner_text().split() == printed.split()


def test_a_long_note_starts_folded(page_of, tmp_path):
    shutil.copytree(RELEASE / "fused", tmp_path / "capture")
    manifest = tmp_path / "capture/capture.json"
    note = f"Greedy decoding gave the tokens {', '.join(map(str, range(1000, 1200)))}."
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"notes": [note]}))
    page = page_of(tmp_path / "capture")
    assert note not in page.inner_text("#summary")
    page.click("#summary summary")
    assert note in page.inner_text("#summary")
