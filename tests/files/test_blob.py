"""Packed files, and those that would unpack to too much."""

import gzip
import io
import zipfile

import pytest

from etscope import FormatError, Inspector
from etscope.files import blob
from etscope.files.archive import Archive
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


def zip_of(members):
    result = io.BytesIO()
    with zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return result.getvalue()


@pytest.mark.parametrize("size, count", [(3 << 20, 4), (1 << 19, 24)])
def test_nested_archives_share_one_limit(monkeypatch, size, count):
    monkeypatch.setattr(blob, "ALWAYS_ALLOWED_BYTES", 4 << 20)
    monkeypatch.setattr(blob, "MAX_EXPANSION", 2)
    trace = {"trace.etdp": (stored("conv") / "trace.etdp").read_bytes()}
    Inspector.open(zip_of(trace | {"0.gz": gzip.compress(bytes(size))}))
    with pytest.raises(FormatError, match="unpacks"):
        Inspector.open(zip_of(trace | {f"{number}.gz": gzip.compress(bytes(size)) for number in range(count)}))


def test_a_member_that_is_read_again_counts_once(monkeypatch):
    monkeypatch.setattr(blob, "ALWAYS_ALLOWED_BYTES", 4 << 20)
    inner = zipped(bytes(3 << 20))
    outer = Archive(blob.open_blob(zip_of({"a": inner, "b": inner})))
    for _ in range(3):
        Archive(outer.member("a")).read("trace.etdp")
    with pytest.raises(FormatError, match="unpacks"):
        Archive(outer.member("b")).read("trace.etdp")


def test_a_cut_gzip_file_is_called_damaged():
    with pytest.raises(FormatError, match="gzip file is damaged"):
        blob.open_blob(gzip.compress(bytes(range(256)))[:-20])


def test_numbers_that_begin_like_gzip_stay_as_they_are():
    data = b"\x1f\x8b\x08\x3f" * 8
    assert blob.open_blob(data).data == data
