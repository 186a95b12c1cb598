"""Packed files, and those that would unpack to too much."""

import gzip
import io
import zipfile

import pytest

from etscope import FormatError, Inspector
from etscope.files import blob
from tests.stored import stored


def zipped(data):
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("trace.etdp", data)
    return result.getvalue()


@pytest.mark.parametrize("pack", [zipped, gzip.compress])
def test_a_packed_trace_reads_as_the_trace(pack):
    data = (stored("conv") / "trace.etdp").read_bytes()
    assert Inspector.open(pack(data)).table().equals(Inspector.open(data).table())


@pytest.mark.parametrize("pack", [zipped, gzip.compress])
def test_bombs_hit_a_limit(monkeypatch, pack):
    monkeypatch.setattr(blob, "ALWAYS_ALLOWED_BYTES", 2 << 20)
    with pytest.raises(FormatError, match="200 times its size"):
        Inspector.open(pack(bytes(20 << 20)))


def test_a_cut_gzip_file_is_called_damaged():
    with pytest.raises(FormatError, match="gzip file is damaged"):
        blob.open_blob(gzip.compress(bytes(range(256)))[:-20])


def test_numbers_that_begin_like_gzip_stay_as_they_are():
    data = b"\x1f\x8b\x08\x3f" * 8
    assert blob.open_blob(data).data == data
