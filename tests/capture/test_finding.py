"""Files as people have them give the results of clean ones; wrong ones give one clear error."""

import gzip
import pickle
import re
import shutil
import subprocess
import zipfile

import pytest

from etscope import Inspector, UsageError
from etscope.etrecord.record import Record
from tests.archives import rezipped
from tests.processes import ENVIRONMENT, ETSCOPE
from tests.stored import stored


def renamed(folder):
    for number, name in enumerate(("trace.etdp", "model.pte", "model.etrecord")):
        (folder / name).rename(folder / f"résumé {number}.txt")
    (folder / "notes.md").write_text("ED00 and ET12 are identifiers")
    (folder / "._trace.etdp").write_bytes(b"\0\5\x16\7")
    return folder


def gzipped(folder):
    for path in list(folder.iterdir()):
        path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    return folder


def zipped(folder):
    return shutil.make_archive(folder.with_name("zip"), "zip", folder.parent, folder.name)


def padded(folder):
    (folder / "trace.etdp").write_bytes((folder / "trace.etdp").read_bytes() + bytes(70000))
    return folder


def without_size_prefix(folder):
    (folder / "trace.etdp").write_bytes((folder / "trace.etdp").read_bytes()[4:])
    return folder


def record_in_a_folder(folder):
    record = folder / "model.etrecord"
    rezipped(record, record, lambda name: f"export/{name}", method=zipfile.ZIP_DEFLATED)
    return folder


@pytest.mark.parametrize("change", [renamed, gzipped, zipped, padded, without_size_prefix, record_in_a_folder])
@pytest.mark.parametrize("question", ["table", pytest.param("numerics", marks=pytest.mark.torch)])
def test_the_result_is_that_of_the_clean_capture(tmp_path, change, question):
    changed = Inspector.open(change(shutil.copytree(stored("conv_xnnpack"), tmp_path / "capturé 1")))
    clean = Inspector.open(stored("conv_xnnpack"))
    assert getattr(changed, question)().equals(getattr(clean, question)())


@pytest.mark.torch
def test_a_record_as_executorch_1_0_wrote_it(real, tmp_path):
    capture = real("conv_xnnpack")
    inputs = capture.calls[0][1]
    path = rezipped(
        capture.folder / "model.etrecord", tmp_path / "old", lambda name: name.replace("program/forward", "program")
    )
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("representative_inputs", pickle.dumps(inputs))
    assert (Record(path).saved("representative_inputs")[0].numpy() == inputs[0].numpy()).all()
    facts = Inspector.open(capture.folder, etrecord=path).numerics().attrs
    assert facts["verdict"] == "match"
    assert "representative" in facts["notes"][0]


def test_standard_input(cli):
    path = stored("conv") / "trace.etdp"
    command = [*ETSCOPE, "inspect", "-", "--by", "run"]
    piped = subprocess.run(command, input=gzip.compress(path.read_bytes()), capture_output=True, env=ENVIRONMENT)
    assert (piped.stdout.decode(), piped.stderr) == (cli("inspect", path, "--by", "run").out, b"")


def test_several_traces_are_several_processes(tmp_path):
    folder = shutil.copytree(stored("bfloat16"), tmp_path / "capture")
    shutil.copy(folder / "trace.etdp", folder / "trace2.etdp")
    assert Inspector.open(folder).table("run", warmup=1)["process"].tolist() == [0, 0, 1, 1]


def test_two_programs_need_a_choice(tmp_path):
    folder = shutil.copytree(stored("bfloat16"), tmp_path / "capture")
    shutil.copy(folder / "model.pte", folder / "old.pte")
    with pytest.raises(UsageError, match="model.pte and .*old.pte.* Choose one with `pte=`"):
        Inspector.open(folder)
    assert Inspector.open(folder, pte=folder / "old.pte").methods == ["forward"]


def assert_refused(cli, tmp_path, file, content, message):
    folder = shutil.copytree(stored("chain"), tmp_path / "capture")
    (folder / file).write_bytes(content)
    assert re.fullmatch(f"etscope: .*{file}: .*{message}.*\n", cli("inspect", folder, status=2).err)


@pytest.mark.parametrize(
    "file, content, message",
    [
        ("trace.etdp", b"", "empty.*EXECUTORCH_ENABLE_EVENT_TRACER"),
        ("model.pte", b"version https://git-lfs.github.com/spec/v1\nsize 5\n", "Git LFS pointer.*git lfs pull"),
        ("debug.bin", b"\xef\xbb\xbfversion https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        ("model.etrecord", b"<html>Sign in</html>", "not an ETRecord: it is text"),
        ("capture.json", b'{"format": "etscope-capture", "version": 99}', "Upgrade etscope"),
        ("capture.json", b'{"format": "etscope-capture", "version": 2, "notes": [1]}', "`notes` has the wrong type"),
    ],
)
def test_the_message_names_the_file_and_the_cause(cli, tmp_path, file, content, message):
    assert_refused(cli, tmp_path, file, content, message)


def test_a_record_whose_saving_failed(cli, tmp_path):
    marker = rezipped(stored("chain") / "model.etrecord", tmp_path / "cut", lambda name: name if "V0" in name else None)
    assert_refused(cli, tmp_path, "model.etrecord", marker.read_bytes(), "has its marker but no graph")


@pytest.mark.torch
@pytest.mark.parametrize(
    "names, message", [([], "no timing events.*EVENT_TRACER"), (["Method::init"], "no completed run")]
)
def test_a_trace_with_no_run(cli, tmp_path, names, message):
    from tests.constructed import own, serialized

    assert_refused(cli, tmp_path, "trace.etdp", serialized([own(name, 0, 1, 2) for name in names]), message)


def test_arguments_in_the_wrong_order(cli):
    trace, record = stored("chain") / "trace.etdp", stored("chain") / "model.etrecord"
    assert "belongs in --etrecord" in cli("inspect", record, "--etrecord", trace, status=2).err
    assert "not a debug buffer" in cli("report", trace, "--debug-buffer", record, status=2).err
    assert "no trace" in cli("inspect", stored("chain") / "model.pte", status=2).err
