"""What can be read from a damaged trace."""

import shutil

import pytest

from etscope import FormatError, Inspector
from tests.stored import stored


@pytest.mark.torch
@pytest.mark.parametrize("debug_bytes", [0, 1 << 22])
@pytest.mark.parametrize("name", ["encoder_xnnpack", "loop", "conv"])
def test_salvage_keeps_the_whole_runs_of_a_cut_trace(cli, real, tmp_path, name, debug_bytes):
    from tests import oracle

    shutil.copy(real(name).folder / "model.pte", tmp_path)
    oracle.run(tmp_path, real(name).calls[:1] * 10, debug_bytes=debug_bytes)
    lost_runs = 4  # The runtime writes its first blocks last.
    totals = Inspector.open(tmp_path).table("run")["total_time"].tolist()
    expected = Inspector.open(tmp_path).table(warmup=lost_runs).drop(columns="outputs")

    trace = tmp_path / "trace.etdp"
    data = trace.read_bytes()
    trace.write_bytes(data[: int(0.65 * len(data))])
    assert "cut short" in cli("inspect", tmp_path, status=2).err
    result = cli("inspect", tmp_path, "--salvage", "--by", "run", "--format", "json").json
    assert [row["total_time"] for row in result["rows"]] == totals[lost_runs:]
    assert "6 blocks (runs and loads) were salvaged, and 5 lost" in result["notes"][0]
    assert Inspector.open(tmp_path, salvage=True).table().drop(columns="outputs").equals(expected)


def test_salvage_drops_only_the_altered_run():
    data = bytearray((stored("conv") / "trace.etdp").read_bytes())
    first, _, last = Inspector.open(data).table("run")["total_time"]
    middle = len(data) // 2
    data[middle : middle + 200] = b"\xff" * 200
    with pytest.raises(FormatError, match="`salvage=True`"):
        Inspector.open(data)
    assert Inspector.open(data, salvage=True).table("run")["total_time"].tolist() == [first, last]


def test_a_cut_debug_buffer_keeps_the_whole_tensors():
    folder = stored("conv")
    whole = Inspector.open(folder).tensors()["value"]
    cut = Inspector.open(folder, debug_buffer=(folder / "debug.bin").read_bytes()[:20_000]).tensors()["value"]
    kept = cut.notna()
    assert 0 < kept.sum() < len(cut)
    for mine, other in zip(cut[kept], whole[kept], strict=True):
        assert (mine.numpy() == other.numpy()).all()
