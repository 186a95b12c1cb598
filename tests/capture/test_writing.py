"""A capture replaces only what etscope wrote, and reopens with the same results."""

import base64
import json
import os
import shutil
import signal

import pytest

from etscope import FormatError, Inspector, UsageError
from tests import processes
from tests.stored import RELEASE, stored


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_results(saved, original):
    for by in ("event", "method", "run"):
        assert saved.table(by).equals(original.table(by))


@pytest.fixture
def ours(tmp_path):
    """A capture that etscope wrote, with tensors."""
    Inspector.open(stored("chain")).save(tmp_path / "ours")
    return tmp_path / "ours"


def test_a_second_capture_takes_the_place_of_the_whole_first(ours):
    (ours / "notes.txt").write_text("mine")
    Inspector.open(stored("branch") / "trace.etdp").save(ours)
    assert set(contents(ours)) == {"capture.json", "trace.etdp", "notes.txt"}
    assert_same_results(Inspector.open(ours), Inspector.open(stored("branch") / "trace.etdp"))


@pytest.mark.parametrize(
    "source, name",
    [
        ("trace.etdp", "result.etdump"),
        ("trace.etdp", "trace.etdp"),
        ("trace.etdp", "no telling name"),
        ("model.pte", "model.pte"),
        ("model.pte", "mine.pte"),
        ("model.etrecord", "etrecord.bin"),
        ("debug.bin", "debug.bin"),
    ],
)
@pytest.mark.parametrize("beside_ours", [False, True])
def test_another_file_is_neither_replaced_nor_mixed_in(ours, source, name, beside_ours):
    if not beside_ours:
        shutil.rmtree(ours)
        ours.mkdir()
    shutil.copy(stored("wider_chain") / source, ours / name)
    before = contents(ours)
    with pytest.raises(UsageError, match=f"{name}: etscope did not write this file"):
        Inspector.open(stored("conv")).save(ours)
    assert contents(ours) == before


def test_a_manifest_cannot_have_a_file_outside_its_folder_removed(ours):
    manifest = json.loads((ours / "capture.json").read_text())
    manifest["files"]["../model.pte"] = manifest["files"]["model.pte"]
    (ours / "capture.json").write_text(json.dumps(manifest))
    shutil.copy(ours / "model.pte", ours.parent)
    Inspector.open(stored("conv")).save(ours)
    assert (ours.parent / "model.pte").exists()


def test_saving_in_place_keeps_a_devices_files_its_own(tmp_path):
    folder = shutil.copytree(stored("chain"), tmp_path / "device")
    before = contents(folder)
    Inspector.open(folder, ticks="us").save(folder)
    assert before.items() < contents(folder).items()
    assert_same_results(Inspector.open(folder), Inspector.open(stored("chain"), ticks="us"))
    with pytest.raises(UsageError, match="did not write"):
        Inspector.open(stored("conv")).save(folder)


def test_a_released_capture_is_replaced_but_not_a_program_that_was_only_run(tmp_path):
    exported = shutil.copytree(RELEASE / "fused", tmp_path / "exported")
    Inspector.open(stored("bfloat16")).save(exported)
    assert set(contents(exported)) == {"capture.json", "trace.etdp", "model.pte", "model.etrecord"}
    with pytest.raises(UsageError, match="did not write"):
        Inspector.open(stored("bfloat16")).save(shutil.copytree(RELEASE / "int8", tmp_path / "run"))


@pytest.mark.parametrize(
    "name, options",
    [
        ("conv", {"ticks": "cycles"}),
        ("conv", {"ticks": "cycles", "clock_hz": 4e8}),
        ("twins", {"run_methods": "first,second*2,first,second"}),
        ("two_methods", {}),
    ],
)
def test_a_saved_capture_remembers_how_it_was_read(tmp_path, name, options):
    original = Inspector.open(stored(name), **options)
    original.save(tmp_path / "once")
    Inspector.open(tmp_path / "once").save(tmp_path / "twice")
    saved = Inspector.open(tmp_path / "twice")
    assert_same_results(saved, original)
    assert saved.notes == original.notes


def test_what_the_caller_says_wins_over_what_was_saved(tmp_path):
    Inspector.open(stored("conv"), ticks="cycles").save(tmp_path)
    assert_same_results(Inspector.open(tmp_path, ticks="ns"), Inspector.open(stored("conv")))


def test_a_console_log_keeps_its_unit(tmp_path):
    encoded = base64.b64encode((stored("conv") / "trace.etdp").read_bytes())
    Inspector.open(b'echo "' + encoded + b'" | base64 -d >etdump.bin\n').save(tmp_path)
    assert set(Inspector.open(tmp_path).table("method")["unit"]) == {"cycles"}


def test_a_salvaged_trace_reopens(tmp_path):
    data = (stored("encoder_xnnpack") / "trace.etdp").read_bytes()
    original = Inspector.open(data[: len(data) * 4 // 5], salvage=True)
    original.save(tmp_path)
    assert_same_results(Inspector.open(tmp_path), original)


def test_traces_keep_their_order(tmp_path):
    (tmp_path / "many").mkdir()
    for number, name in enumerate(["conv", "chain", "branch"] * 4):
        shutil.copy(stored(name) / "trace.etdp", tmp_path / f"many/{number}.etdp")
    for original in (Inspector.open(tmp_path / "many"), Inspector.open(RELEASE / "fused")):
        original.save(tmp_path / "saved")
        assert_same_results(Inspector.open(tmp_path / "saved"), original)


def test_a_manifest_does_not_speak_for_a_trace_that_was_put_in_later(tmp_path):
    Inspector.open(stored("chain") / "trace.etdp", ticks="cycles").save(tmp_path)
    shutil.copy(stored("conv") / "trace.etdp", tmp_path)
    inspector = Inspector.open(tmp_path)
    assert set(inspector.table("method")["unit"]) == {"ms"}
    assert "written for other traces" in inspector.notes[0]


@pytest.mark.parametrize("failing_move", range(9))
def test_a_failure_while_files_change_places_puts_the_old_ones_back(ours, monkeypatch, failing_move):
    before, moves, replace = contents(ours), [], os.replace

    def failing(source, target):
        if ours in (source.parent, target.parent):
            moves.append(source)
            if len(moves) == failing_move + 1:
                raise KeyboardInterrupt
        replace(source, target)

    inspector = Inspector.open(stored("conv"))
    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(KeyboardInterrupt):
        inspector.save(ours)
    assert contents(ours) == before


def test_a_full_disk_keeps_the_old_capture(ours):
    before = contents(ours)
    code = """if True:
        import resource, sys, etscope
        inspector = etscope.Inspector.open(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        inspector.save(sys.argv[2])
    """
    done = processes.python(code, stored("encoder"), ours)
    assert f"{ours}: cannot be written (File too large)" in done.stderr.splitlines()[-1]
    assert contents(ours) == before


@pytest.mark.parametrize("folder", ["-", __file__])
def test_a_capture_needs_a_folder(folder):
    with pytest.raises(UsageError, match="Name a folder"):
        Inspector.open(stored("chain")).save(folder)


def test_force_replaces_files_with_a_captures_names_and_no_others(tmp_path):
    folder = shutil.copytree(stored("chain"), tmp_path / "device")
    shutil.copy(folder / "model.pte", folder / "shipped.pte")
    with pytest.raises(UsageError, match="shipped.pte"):
        Inspector.open(stored("conv")).save(folder, force=True)
    (folder / "shipped.pte").unlink()
    Inspector.open(stored("conv")).save(folder, force=True)
    assert_same_results(Inspector.open(folder), Inspector.open(stored("conv")))


def test_saving_a_part_of_a_capture_over_it_keeps_the_rest(ours):
    before = contents(ours)
    with pytest.raises(UsageError, match="would lack"):
        Inspector.open(ours / "trace.etdp").save(ours)
    assert contents(ours) == before


SIGNALLED_SAVE = """if True:
    import os, pathlib, signal, sys, etscope
    source, folder, number, moves_left, replace = *sys.argv[1:3], *map(int, sys.argv[3:]), os.replace
    def signalling(*paths):
        global moves_left
        replace(*paths)
        moves_left -= any(str(pathlib.Path(path).parent) == folder for path in paths)
        if moves_left == 0:
            signal.raise_signal(number)
    os.replace = signalling
    etscope.Inspector.open(source).save(folder)
"""


@pytest.mark.parametrize("moves", [1, 7])
def test_a_killed_save_does_not_open_and_can_be_repeated(ours, moves):
    assert processes.python(SIGNALLED_SAVE, stored("conv"), ours, int(signal.SIGKILL), moves).returncode < 0
    for capture in (ours, shutil.make_archive(ours, "zip", ours)):
        with pytest.raises(FormatError, match="did not finish"):
            Inspector.open(capture)
    Inspector.open(stored("conv")).save(ours)
    assert_same_results(Inspector.open(ours), Inspector.open(stored("conv")))
    assert not list(ours.glob(".*"))


def test_sigterm_keeps_the_old_capture_and_leaves_nothing_else(ours):
    before = contents(ours)
    done = processes.python(SIGNALLED_SAVE, stored("conv"), ours, int(signal.SIGTERM), 7)
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, "")
    assert contents(ours) == before


def test_a_large_file_is_shared_only_with_another_capture(ours, tmp_path, monkeypatch):
    monkeypatch.setattr("etscope.capture.writing._SMALLEST_LINKED", 1)
    Inspector.open(ours).save(tmp_path / "shared")
    assert (tmp_path / "shared/model.pte").samefile(ours / "model.pte")
    before = contents(tmp_path / "shared")
    Inspector.open(stored("branch")).save(ours)
    assert contents(tmp_path / "shared") == before

    own = shutil.copytree(ours, tmp_path / "own", ignore=shutil.ignore_patterns("capture.json"))
    Inspector.open(own).save(tmp_path / "copied")
    assert not (tmp_path / "copied/model.pte").samefile(own / "model.pte")


def test_a_file_that_the_user_put_in_a_capture_is_copied(ours, tmp_path, monkeypatch):
    monkeypatch.setattr("etscope.capture.writing._SMALLEST_LINKED", 1)
    program = ours / "model.pte"
    program.write_bytes(program.read_bytes() + bytes(16))
    Inspector.open(ours).save(tmp_path / "copied")
    assert not (tmp_path / "copied/model.pte").samefile(program)
