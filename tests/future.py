"""Files as a later ExecuTorch might write them, made by the wheel's own `flatc` from its schemas with additions."""

import json
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from etscope.backends.xnnpack import cutting
from etscope.backends.xnnpack.payload import sections
from etscope.program import layout, segments, writer

WHEEL = Path(find_spec("executorch").submodule_search_locations[0])
PROGRAM = "schema/program.fbs"
PAYLOAD = "backends/xnnpack/serialization/schema.fbs"
TRACE = "devtools/etdump/etdump_schema_flatcc.fbs"


def schema_text(path):
    return re.sub(r"//.*", "", (WHEEL / path).read_text())


@dataclass
class Schema:
    """One of the wheel's, with `additions` at the end of the tables, unions or enums that they are listed under."""

    path: str
    additions: dict = field(default_factory=dict)
    new_tables: str = ""

    def decode(self, data, *flags):
        return json.loads(self._flatc("data.bin", bytes(data), "--json", "--strict-json", "--raw-binary", *flags, "--"))

    def encode(self, document, *flags):
        return self._flatc("data.json", json.dumps(document).encode(), "--binary", *flags)

    def _flatc(self, name, content, *flags):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            (folder / "schema.fbs").write_text(self._added(schema_text(self.path)) + self.new_tables)
            if (types := (WHEEL / self.path).with_name("scalar_type.fbs")).exists():
                (folder / types.name).write_text(self._added(schema_text(types)))
            (folder / name).write_bytes(content)
            options = [flag for flag in flags if flag != "--"]
            command = [WHEEL / "data/bin/flatc", "--no-warnings", "-o", "out", *options, "schema.fbs"]
            subprocess.run([*command, *(["--"] if "--" in flags else []), name], cwd=folder, check=True)
            return next((folder / "out").iterdir()).read_bytes()

    def _added(self, text):
        for name, addition in self.additions.items():
            text = re.sub(rf"((?:table|union|enum) {name}\b[^}}]*)", rf"\1 {addition}", text)
        return text


def edit_program(path, schema, edit):
    """`edit` changes the program's JSON form in place."""
    data = path.read_bytes()
    _, _, size, start = layout.PROGRAM_HEADER.unpack_from(data, layout.HEADER_START)
    document = schema.decode(data[:size])
    edit(document)
    flatbuffer = bytearray(schema.encode(document))
    header = writer._header(len(flatbuffer), len(data) - start)
    path.write_bytes(b"".join(segments.with_header(flatbuffer, header)) + data[start:])


def edited_payload(payload, schema, edit):
    flatbuffer, constants = sections(payload)
    document = schema.decode(flatbuffer)
    edit(document)
    return cutting._with_header(bytearray(schema.encode(document)), bytearray(constants))


def copy_of(folder, parent):
    return Path(shutil.copytree(folder, parent / "future"))
