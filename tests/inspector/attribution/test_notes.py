import json
import shutil

import pytest

from etscope import Inspector
from etscope.extensions.extensions import Extensions
from etscope.support.caller import running_command
from tests.inspector.attribution.traces import NPU_RUN, Event, NpuEvents, encoded, operator_run
from tests.stored import RELEASE, stored

WITH_A_SPAN = encoded([Event("tokenize", 100, 900), *operator_run()])


def notes(capture, **options):
    return " ".join(Inspector.open(capture, **options).notes)


@pytest.mark.parametrize("words", ["`etrecord=`", "`pte=`", "Tensor capture"])
def test_notes_say_what_is_missing_and_what_spoils_timings(words):
    assert words in notes(stored("conv") / "trace.etdp")


def test_a_complete_capture_has_no_notes():
    assert notes(stored("bfloat16")) == ""


def test_python_callers_read_no_flags():
    text = notes(WITH_A_SPAN, ticks="cycles")
    assert '`table("span")` lists them' in text
    assert "`clock_hz=` converts them" in text
    assert "--" not in text


def test_a_command_is_told_only_of_flags_that_it_has():
    with running_command({"--pte", "--by"}):
        text = notes(WITH_A_SPAN, ticks="cycles")
    text = text.replace("`etscope inspect --by span`", "")
    assert "with one (--pte)" in text
    assert text.count("--") == 1


def test_a_clock_rate_with_no_cycles_has_no_effect():
    assert "clock_hz has no effect" in notes(stored("bfloat16"), clock_hz=400e6)


def test_a_saved_clock_rate_is_not_blamed_on_the_caller(tmp_path):
    Inspector.open(stored("bfloat16"), clock_hz=400e6).save(tmp_path / "saved")
    text = notes(tmp_path / "saved")
    assert "saved with the capture has no effect" in text
    assert "clock_hz" not in text


def test_a_clock_rate_has_an_effect_on_the_hosts_cycles():
    assert "no effect" not in notes(stored("bfloat16"), clock_hz=400e6, ticks="cycles")


def test_a_clock_rate_has_an_effect_on_a_delegates_cycles():
    assert "no effect" not in notes(encoded(NPU_RUN), clock_hz=400e6, extensions=Extensions(backends=[NpuEvents]))


def test_a_thread_count_that_was_saved_as_text_is_shown(tmp_path):
    manifest = shutil.copytree(RELEASE / "fused", tmp_path / "capture") / "capture.json"
    changes = {"runtime": "executorch", "options": {"threads": "2"}}
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | changes))
    assert "with 2 threads" in notes(manifest.parent)
