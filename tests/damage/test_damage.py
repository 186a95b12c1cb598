"""Damaged and hostile files give a result or an EtscopeError, and run nothing."""

import gzip
import io
import pickle
import struct
import zipfile

import pytest
import torch
from torch import nn

from etscope import EtscopeError, ExecutionError, FormatError, Inspector, runtime
from etscope.bundled_program import MethodTestCase, MethodTestSuite, build
from etscope.devtools import parse_etrecord
from etscope.etrecord.record import Record
from etscope.export import lower
from etscope.files import blob
from etscope.program.model import JumpIfFalse, KernelCall, Method, Program
from etscope.program.reader import read_program
from etscope.program.writer import encode_program
from etscope.runtime import method as interpreter
from etscope.runtime.operators import torch_operator
from tests import fuzzing, models, oracle
from tests.archives import rezipped

pytestmark = pytest.mark.torch


def write_seeds(folder):
    torch.manual_seed(0)
    model, inputs = (
        models.Function(lambda conv, x: conv(x).relu().cumsum(1), nn.Conv2d(2, 2, 1)),
        (torch.randn(1, 2, 2, 2),),
    )
    oracle.capture(folder / "real", model, inputs, xnnpack=True, runs=2, debug_bytes=1024)
    oracle.export(folder / "external", {"forward": models.chain(2, 2)}, external_constants=True)
    for name, file in {"trace": "trace.etdp", "program": "model.pte", "buffer": "debug.bin"}.items():
        (folder / name).write_bytes((folder / "real" / file).read_bytes())
    rezipped(
        folder / "real/model.etrecord",
        folder / "record",
        lambda name: None if name.startswith("exported_program") else name,
    )
    with zipfile.ZipFile(folder / "record", "a") as archive:
        archive.writestr("representative_inputs", pickle.dumps(inputs))
    next((folder / "external").glob("*.ptd")).rename(folder / "weights")
    build(folder / "program", [MethodTestSuite("forward", [MethodTestCase(inputs)])], folder / "bundle", model=model)
    programs = {"xnnpack": folder / "program"} | {
        name: lower(*models.chain(2, 2), backends=[name]).buffer for name in ("fused", "lowbit")
    }
    for name, program in programs.items():
        (folder / name).write_bytes(read_program(program).methods["forward"].delegates[0].payload)
    return folder


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return write_seeds(tmp_path_factory.mktemp("seeds"))


@pytest.mark.parametrize("parser", fuzzing.PARSERS)
def test_damage_gives_a_result_or_our_error(seeds, parser):
    refused, _, escaped = fuzzing.fuzz(seeds, parser, 150)
    assert escaped == [] and refused < 150 and (refused > 0 or parser == "buffer")


def test_running_a_damaged_program_gives_a_result_or_our_error(seeds):
    import random

    outcomes = set()
    for number in range(300):
        try:
            program = runtime.load(fuzzing.damaged((seeds / "program").read_bytes(), random.Random(number)))
            outcomes.add(type(program.load_method().execute([torch.ones(1, 2, 2, 2)])))
        except EtscopeError as error:
            outcomes.add(type(error))
    assert outcomes >= {list, FormatError, ExecutionError}


@pytest.mark.parametrize("debug_bytes", [0, 1 << 22])
@pytest.mark.parametrize("name", ["encoder_xnnpack", "loop", "conv"])
def test_salvage_keeps_the_whole_runs_of_a_cut_trace(cli, real, tmp_path, name, debug_bytes):
    (tmp_path / "model.pte").write_bytes((real(name).folder / "model.pte").read_bytes())
    oracle.run(tmp_path, real(name).calls[:1] * 10, debug_bytes=debug_bytes)
    data, totals = (tmp_path / "trace.etdp").read_bytes(), Inspector.open(tmp_path).table("run")["total_time"].tolist()
    expected = Inspector.open(tmp_path).table(warmup=4).drop(columns="outputs")
    (tmp_path / "trace.etdp").write_bytes(data[: int(0.65 * len(data))])
    assert "cut short" in cli("inspect", tmp_path, status=2).err
    result = cli("inspect", tmp_path, "--salvage", "--by", "run", "--format", "json").json
    assert [row["total_time"] for row in result["rows"]] == totals[
        4:
    ] and "6 blocks (runs and loads) were salvaged, and 5 lost" in result["notes"][0]
    assert Inspector.open(tmp_path, salvage=True).table().drop(columns="outputs").equals(expected)


def test_salvage_drops_only_the_altered_run(real):
    data = bytearray((real("conv").folder / "trace.etdp").read_bytes())
    totals = Inspector.open(data).table("run")["total_time"].tolist()
    data[len(data) // 2 : len(data) // 2 + 200] = b"\xff" * 200
    with pytest.raises(FormatError, match="`salvage=True`"):
        Inspector.open(data)
    assert Inspector.open(data, salvage=True).table("run")["total_time"].tolist() == [totals[0], totals[2]]


def test_a_cut_debug_buffer_keeps_the_whole_tensors(real):
    folder = real("conv").folder
    whole, cut = (
        Inspector.open(folder, debug_buffer=(folder / "debug.bin").read_bytes()[:size]).tensors()["value"]
        for size in (None, 20000)
    )
    kept = cut.notna()
    assert 0 < kept.sum() < len(cut) and all(
        (a.numpy() == b.numpy()).all() for a, b in zip(cut[kept], whole[kept], strict=True)
    )


def fanning_out(identifier, outer_slot, inner_slot, count=20_000):
    """A root with a list whose items are all one table, which has a list whose items are all one table."""

    def level(slot):
        header = struct.pack("<8H", 16, 8, *(4 * (each == slot) for each in range(6)))
        return (
            header
            + struct.pack("<iII", 16, 4, count)
            + b"".join(struct.pack("<I", 4 * (count - index) + 16) for index in range(count))
        )

    return (
        struct.pack("<I4s", 24, identifier)
        + level(outer_slot)
        + level(inner_slot)
        + level(5)[:16]
        + struct.pack("<iII", 16, 4, 0)
    )


@pytest.mark.parametrize("identifier, outer, inner", [(b"ED00", 1, 3), (b"ET12", 1, 2)])
def test_offsets_that_fan_out_hit_a_limit(identifier, outer, inner):
    with pytest.raises(FormatError, match="fan out|more than its .* bytes can hold"):
        Inspector.open(fanning_out(identifier, outer, inner))


def test_bombs_hit_a_limit(monkeypatch):
    monkeypatch.setattr(blob, "ALWAYS_ALLOWED_BYTES", 2 << 20)
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("trace.etdp", bytes(20 << 20))
    for data in (bomb.getvalue(), gzip.compress(bytes(20 << 20))):
        with pytest.raises(FormatError, match="200 times its size"):
            Inspector.open(data)


def with_member(real, tmp_path, member, change, name="chain"):
    return rezipped(
        real(name).folder / "model.etrecord",
        tmp_path / "record",
        change=lambda each, data: change(data) if each.endswith(member) else data,
    )


@pytest.mark.parametrize(
    "member, content", [("forward", b"[" * 200_000), ("example_inputs", b"\x80\2)" + b"\x85" * 5000 + b".")]
)
def test_deep_nesting_hits_a_limit(real, tmp_path, member, content):
    with pytest.raises(FormatError, match="too deeply"):
        Inspector.open(real("chain").folder, etrecord=with_member(real, tmp_path, member, lambda _: content)).numerics()


def test_a_pickle_is_never_run(real, tmp_path):
    class Attack:
        def __reduce__(self):
            return open, (str(tmp_path / "proof"), "w")

    for data in (pickle.dumps([Attack()]), b"cthis\ns\n."):
        assert Record(with_member(real, tmp_path, "example_inputs", lambda _, data=data: data)).saved(
            "exported_program_example_inputs"
        ) in ([None], None)
    assert not (tmp_path / "proof").exists() and "this" not in __import__("sys").modules


def test_a_shape_string_is_never_evaluated(real, tmp_path):
    attack = f"\"expr_str\": \"open('{tmp_path}/proof', 'w') or s".encode()
    path = with_member(real, tmp_path, "forward", lambda data: data.replace(b'"expr_str": "s', attack), "dynamic")
    assert (
        b"proof" in path.read_bytes()
        and Inspector.open(real("dynamic").folder, etrecord=path).numerics().attrs["verdict"] == "match"
    )
    assert parse_etrecord(path).edge_dialect_program.graph.nodes and not (tmp_path / "proof").exists()


@pytest.mark.parametrize(
    "name",
    [
        "aten::from_file",
        "aten::save",
        "aten::_print",
        "aten::manual_seed",
        "aten::set_",
        "aten::_unsafe_index",
        "prim::Print",
        "profiler::_record_function_enter",
        "debugprims::load_tensor",
        "os::system",
    ],
)
def test_operators_that_touch_more_than_tensors_are_not_found(name):
    namespace, op = name.split("::")
    packet = getattr(getattr(torch.ops, namespace), op, None)
    for overload in packet.overloads() if packet else [""]:
        assert torch_operator(namespace, op, overload) is None
        program = Program(
            "", {"forward": Method("forward", ["file"], instructions=[KernelCall(name, overload, (0, 0))])}
        )
        with pytest.raises(ExecutionError, match="lacks: operators"):
            runtime.load(b"".join(encode_program(program))).load_method()


def test_an_endless_loop_and_an_absurd_arena_are_errors(monkeypatch):
    monkeypatch.setattr(interpreter, "MAX_INSTRUCTIONS_PER_RUN", 1000)
    for method, message in [
        (Method("forward", [False], instructions=[JumpIfFalse(0, 0)]), "endless loop"),
        (Method("forward", arena_sizes=(0, 1 << 60)), "more than this computer has"),
    ]:
        with pytest.raises(ExecutionError, match=message):
            runtime.load(b"".join(encode_program(Program("", {"forward": method})))).load_method().execute()
