"""Damage sound files and feed them to each parser. It imports no torch, so that it runs in little memory.

`python -m tests.fuzzing SEEDS PARSER COUNT` takes a folder that `tests.damage.seeds.write_seeds` filled.
"""

import io
import json
import random
import sys
import time
import traceback
import warnings
import zipfile
from pathlib import Path

from etscope import EtscopeError, Inspector
from etscope.backends.fused import payload as fused
from etscope.backends.lowbit import payload as lowbit
from etscope.backends.xnnpack.payload import read_payload
from etscope.bundled_program import Bundle
from etscope.errors import Damage
from etscope.etdump.debug_buffer import logged_value
from etscope.etdump.reader import read_trace
from etscope.etdump.salvage import salvage_trace
from etscope.etrecord.record import Record
from etscope.files.blob import open_blob
from etscope.inspector.info import file_info
from etscope.program.reader import read_program
from etscope.program.weights_file import read_weights_file

_WORDS = (0, 1, 4, 8, 0x7F, 0xFF, 0xFFFF, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFC, 0xFFFFFFFF)
_JSON_VALUES = (None, -1, 2**70, 1e999, "", "x", [], {}, [[]], True, {"as_int": "x"}, {"as_tensor": {"name": "x"}})


def damaged(data, generator):
    data = bytearray(data)
    for _ in range(generator.choice((1, 1, 1, 2, 4, 16))):
        at, kind = generator.randrange(len(data) or 1), generator.random()
        if kind < 0.08:
            del data[at:]
        elif kind < 0.45:
            data[at & ~3 : (at & ~3) + 4] = generator.choice((*_WORDS, generator.randrange(len(data) + 1))).to_bytes(
                4, "little"
            )
        elif kind < 0.9:
            data[at : at + 1] = bytes([generator.randrange(256)])
        else:
            other = generator.randrange(len(data) or 1)
            data[at : at + generator.choice((0, 16))] = data[other : other + generator.choice((0, 16))]
    return bytes(data)


def damaged_json(data, generator):
    """Still JSON, with one value replaced or removed."""
    document = holder = json.loads(data)
    while holder:
        key = generator.choice(list(holder)) if isinstance(holder, dict) else generator.randrange(len(holder))
        if not isinstance(holder[key], dict | list) or not holder[key] or generator.random() < 0.12:
            if generator.random() < 0.25:
                del holder[key]
            else:
                holder[key] = generator.choice(_JSON_VALUES)
            break
        holder = holder[key]
    return json.dumps(document).encode()


def damaged_zip(data, generator):
    """Mostly with sound checksums, so that the damage reaches a member's own parser."""
    if generator.random() < 0.2:
        return damaged(data, generator)
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
        names = old.namelist()
        victim = generator.choice(names + [name for name in names if name.endswith(("forward", "data.pkl"))] * 4)
        for name in names:
            member = old.read(name)
            if name == victim:
                member = damaged_member(member, generator)
            new.writestr(name, member)
    return result.getvalue()


def damaged_member(data, generator):
    if data.startswith(b"PK"):
        return damaged_zip(data, generator)
    if data.startswith(b"{") and generator.random() < 0.8:
        return damaged_json(data, generator)
    return damaged(data, generator)


def analyse(trace, **files):
    inspector = Inspector.open(trace, **files)
    repr(inspector)
    for step in (inspector.tensors, inspector.triage, inspector.timeline, lambda: inspector.table("module")):
        step()
    if files.get("pte"):
        for step in (inspector.memory, inspector.graph, lambda: inspector.memory("weights")):
            step()


def read_record(data):
    record = Record(data)
    for name in record.graph_names:
        for tensor in record.weights(name).values():
            tensor.numpy()
    record.saved("representative_inputs")


def read_tensors(trace, buffer):
    for row in range(len(trace.debug.kind)):
        if hasattr(value := logged_value(trace, row, buffer), "numpy"):
            value.numpy().tobytes()


def targets(folder):
    """For each parser: its seeds, how to damage one, how to parse it, and what else to do with what parses."""
    seed = {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.is_file()}
    trace, files = (
        read_trace(seed["trace"]),
        {"etrecord": seed["record"], "pte": seed["program"], "debug_buffer": seed["buffer"]},
    )

    def with_payload(data):
        if len(data) == len(seed["xnnpack"]):
            analyse(seed["trace"], **files | {"pte": seed["program"].replace(seed["xnnpack"], data)})

    return {
        "trace": ("trace", damaged, read_trace, lambda data: (file_info(data), analyse(data, **files))),
        "salvage": (
            "trace",
            damaged,
            lambda data: salvage_trace(open_blob(data)),
            lambda data: analyse(data, salvage=True),
        ),
        "record": (
            "record",
            damaged_zip,
            read_record,
            lambda data: (file_info(data), analyse(seed["trace"], **files | {"etrecord": data})),
        ),
        "program": (
            "program",
            damaged,
            read_program,
            lambda data: (file_info(data), analyse(seed["trace"], **files | {"pte": data})),
        ),
        "weights": ("weights", damaged, read_weights_file, file_info),
        "bundle": ("bundle", damaged, lambda data: Bundle(data).suites, file_info),
        "xnnpack": ("xnnpack", damaged, lambda data: read_payload(memoryview(data)), with_payload),
        "fused": ("fused", damaged, lambda data: fused.read_plan(memoryview(data)), None),
        "lowbit": ("lowbit", damaged, lambda data: lowbit.read_plan(memoryview(data)), None),
        "buffer": ("buffer", damaged, lambda data: read_tensors(trace, open_blob(data)), None),
    }, seed


PARSERS = "trace salvage record program weights bundle xnnpack fused lowbit buffer".split()


def fuzz(folder, parser, count, *, deep_every=1):
    """Returns how many inputs were refused, the slowest one's seconds, and each input number with another exception."""
    table, seed = targets(folder)
    name, damage, parse, go_on = table[parser]
    refused = 0
    slowest = 0.0
    escaped = []
    expected = (EtscopeError, Damage) if parser in ("xnnpack", "fused", "lowbit") else EtscopeError
    for number in range(count):
        data, start = damage(seed[name], random.Random(number)), time.perf_counter()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", RuntimeWarning)
                parse(data)
                if go_on and number % deep_every == 0:
                    go_on(data)
        except expected:
            refused += 1
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "etscope" in frame.filename]
            places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]
            escaped.append((number, repr(error)[:120], *places[-1:]))
        slowest = max(slowest, time.perf_counter() - start)
    return refused, slowest, escaped


if __name__ == "__main__":
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    total = int(sys.argv[3])
    refused, slowest, escaped = fuzz(sys.argv[1], sys.argv[2], total, deep_every=int(sys.argv[4]))
    print(
        f"{sys.argv[2]}: {total:,} inputs, {refused:,} refused, slowest {slowest:.2f} s, "
        f"{len(escaped)} other exceptions",
        *{each[-1]: each for each in escaped}.values(),
        sep="\n  ",
    )
    sys.exit(bool(escaped) or slowest > 2)
