"""A program as firmware holds it opens wherever the program does."""

import gzip
import shutil
import subprocess
import zipfile

import numpy as np
import pytest

from etscope import FormatError, Inspector, UsageError
from etscope.files import c_array
from etscope.files.blob import open_blob
from tests.stored import stored

CAPTURE = stored("conv_xnnpack")
PROGRAM = (CAPTURE / "model.pte").read_bytes()


def elements(data, form="0x{:02x}, ", width=32):
    return "\n".join("".join(map(form.format, data[start : start + width])) for start in range(0, len(data), width))


def header(data=PROGRAM, **layout):
    declaration = '__attribute__((section("model"), aligned(16))) unsigned char model_pte[]'
    return f"{declaration} = {{\n{elements(data, **layout)}}};\n"


FORMS = {
    "Arm's": header().encode(),
    "among other source": (
        f"/* {{ \N{COPYRIGHT SIGN} */\n#pragma once\nnamespace app {{\nint shape[] = {{1, 2, 3, 4, 5, 6, 7, 8, 9}};\n"
        f"// old[] = {{{elements(PROGRAM[:16])}}};\n{header()}const size_t size = {len(PROGRAM)};\n}}\n"
    ).encode("latin-1"),
    "with comments": header().replace(", \n", ", // }, 1\n/* 0x00, */").encode(),
    "with old Mac line ends": f"// Generated.\n{header()}".replace("\n", "\r").encode(),
    "decimal": header(form="{},").encode(),
    "octal": header(form="0{:o},").encode(),
    "capitals on one line": header(form="0X{:X}U,", width=len(PROGRAM)).encode(),
    "from PowerShell": header().replace("\n", "\r\n").encode("utf-16"),
    "with a byte-order mark": header().encode("utf-8-sig"),
    "gzipped": gzip.compress(header().encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_bytes_are_the_programs(form, monkeypatch):
    assert bytes(open_blob(FORMS[form]).data) == PROGRAM
    monkeypatch.setattr(c_array, "_PIECE_CHARACTERS", 1)
    assert bytes(open_blob(FORMS[form]).data) == PROGRAM


@pytest.mark.skipif(not shutil.which("xxd"), reason="needs xxd")
@pytest.mark.parametrize("names", [[CAPTURE / "model.pte"], []], ids=["a file", "standard input"])
def test_what_xxd_writes(names):
    assert bytes(open_blob(subprocess.check_output(["xxd", "-i", *names], input=PROGRAM)).data) == PROGRAM


@pytest.mark.parametrize(
    "text, cause",
    [
        (header()[:5000], "cut short"),
        (header().replace("\n", "\n#if 0\n", 3).replace("\n#if 0", "", 1), "#if 0"),
        (header().replace("};", "0x100};"), "0x100"),
        (header().replace("};", ",,};"), "not a byte"),
        (f"#if SMALL\n{header()}#else\n{header()}#endif\n", "several programs"),
    ],
    ids=["cut", "preprocessor", "too large", "empty element", "two programs"],
)
def test_an_array_whose_bytes_are_in_doubt_is_refused(text, cause):
    with pytest.raises(FormatError, match=cause):
        open_blob(text.encode())


def test_an_array_of_something_else_stays_text():
    text = header(np.random.default_rng(0).bytes(100)).encode()
    assert bytes(open_blob(text).data) == text


def test_a_header_that_only_declares_the_array_is_told_so(cli, tmp_path):
    (tmp_path / "model_pte.h").write_text("extern const uint8_t model_pte[];\n")
    assert "defines the array" in cli("inspect", CAPTURE, "--pte", tmp_path / "model_pte.h", status=2).err


@pytest.fixture
def firmware(tmp_path):
    folder = shutil.copytree(CAPTURE, tmp_path / "firmware")
    (folder / "model.pte").unlink()
    (folder / "model_pte.h").write_text(header())
    return folder


def test_it_is_a_captures_program_in_a_folder_in_a_zip_and_by_name(firmware, tmp_path):
    with zipfile.ZipFile(tmp_path / "capture.zip", "w") as archive:
        for path in sorted(firmware.iterdir(), key=lambda path: path.suffix != ".h"):
            archive.write(path, path.name)
    expected = Inspector.open(CAPTURE).memory()
    assert Inspector.open(firmware).memory().equals(expected)
    assert Inspector.open(tmp_path / "capture.zip").memory().equals(expected)
    named = Inspector.open(CAPTURE / "trace.etdp", etrecord=CAPTURE / "model.etrecord", pte=firmware / "model_pte.h")
    assert named.memory().equals(expected)


def test_the_program_itself_wins_and_a_header_is_in_no_captures_way(cli, firmware, tmp_path):
    (firmware / "other_pte.h").write_text(header((stored("chain") / "model.pte").read_bytes()))
    with pytest.raises(UsageError, match="could each be the program"):
        Inspector.open(firmware)
    Inspector.open(CAPTURE).save(tmp_path / "saved")
    (tmp_path / "saved/model_pte.h").write_text(header()[:5000])
    Inspector.open(stored("chain")).save(tmp_path / "saved")
    assert Inspector.open(tmp_path / "saved").memory().equals(Inspector.open(stored("chain")).memory())
    assert (tmp_path / "saved/model_pte.h").read_text() == header()[:5000]


def test_a_result_does_not_replace_it(cli, firmware):
    cli("inspect", firmware, "-o", firmware / "model_pte.h", status=2)
    assert (firmware / "model_pte.h").read_text() == header()


@pytest.mark.torch
def test_it_runs_and_the_capture_gets_the_program(cli, firmware, tmp_path):
    cli("run", firmware / "model_pte.h", "--runtime", "executorch", "--runs", 1, "-o", tmp_path / "out")
    assert (tmp_path / "out/model.pte").read_bytes() == PROGRAM


@pytest.mark.torch
def test_a_bundle_as_an_array_verifies(real, tmp_path):
    from etscope.bundled_program import MethodTestCase, MethodTestSuite, build, verify

    capture = real("chain")
    suites = [MethodTestSuite("forward", [MethodTestCase(capture.calls[0][1], capture.outputs[0])])]
    build(capture.folder / "model.pte", suites, tmp_path / "cases.bpte")
    (tmp_path / "model_pte.h").write_text(header((tmp_path / "cases.bpte").read_bytes()))
    assert verify(tmp_path / "model_pte.h", runtime="executorch").passed
