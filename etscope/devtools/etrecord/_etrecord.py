"""An ETRecord whose graphs are rebuilt only when a script asks for them."""

import io
import json
import os
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from etscope.devtools.etrecord import adding
from etscope.devtools.values import as_torch
from etscope.errors import UsageError
from etscope.etrecord import record as members
from etscope.etrecord.record import Record
from etscope.files.blob import Source
from etscope.files.destination import Destination
from etscope.files.kinds import RECORD_MARKER
from etscope.files.ownership import is_among

_GRAPH_ID = "export_graph_id"
_OF_THE_FINAL_PROGRAM = (
    members.HANDLE_MAP,
    members.DELEGATE_MAP,
    members.OUTPUT_COUNTS,
    members.REPRESENTATIVE_INPUTS,
    members.REFERENCE_OUTPUTS,
)


class ETRecord:
    """A model's graphs and their links to its program. Get one from `parse_etrecord`, or fill an empty one.

    Args:
        exported_program: As for `add_exported_program`.
        export_graph_id: Replaces that program's own id.
        edge_dialect_program: As for `add_edge_dialect_program`.
        graph_map: Further ExportedPrograms, by names such as "extra/forward".
    """

    def __init__(
        self,
        exported_program: Any = None,
        export_graph_id: int | None = None,
        edge_dialect_program: Any = None,
        graph_map: Mapping[str, Any] | None = None,
    ) -> None:
        self._record: Record | None = None  # The file that it was parsed from.
        self._kept: list[str] = []  # That file's members that are still part of this record.
        self._programs: dict[str, Any] = {}  # By member name: those that were added, and those rebuilt so far.
        self._updates: dict[str, Any] = {}  # New members by name: bytes, or values for torch.save.
        self.add_exported_program(exported_program)
        if export_graph_id is not None:
            self._updates[_GRAPH_ID] = b"%d" % export_graph_id
        if edge_dialect_program is not None:
            self.add_edge_dialect_program(edge_dialect_program)
        for name, program in (graph_map or {}).items():
            self._add_graph(name if "/" in name else f"{name}/forward", program)

    @property
    def edge_dialect_program(self) -> Any:
        """One program, or a dict of them if there are several methods."""
        programs = {name.partition("/")[2]: self._program(name) for name in self._edge_names}
        return programs if len(programs) > 1 else next(iter(programs.values()), None)

    @property
    def exported_program(self) -> Any:
        """The program as `torch.export` gave it, if the record has it."""
        return self._program(members.ATEN_GRAPH) if members.ATEN_GRAPH in self._graph_names else None

    @property
    def graph_map(self) -> dict[str, Any]:
        """The record's further programs, by name."""
        reserved = (members.ATEN_GRAPH, *self._edge_names)
        return {name: self._program(name) for name in self._graph_names if name not in reserved}

    @property
    def export_graph_id(self) -> int:
        return self._json(_GRAPH_ID) or 0

    # The next four are private in name only: ExecuTorch's record has them, and scripts read them.

    @property
    def _debug_handle_map(self) -> Any:
        return self._json(members.HANDLE_MAP)

    @property
    def _delegate_map(self) -> Any:
        return self._json(members.DELEGATE_MAP)

    @property
    def _representative_inputs(self) -> Any:
        return self._saved(members.REPRESENTATIVE_INPUTS)

    @property
    def _reference_outputs(self) -> Any:
        return self._saved(members.REFERENCE_OUTPUTS)

    def copy(self) -> "ETRecord":
        """Return a record with the same graphs and no final program, so that another one can be added."""
        duplicate = ETRecord()
        vars(duplicate).update(
            _record=self._record,
            _kept=[name for name in self._kept if name not in _OF_THE_FINAL_PROGRAM],
            _programs=dict(self._programs),
            _updates={name: member for name, member in self._updates.items() if name not in _OF_THE_FINAL_PROGRAM},
        )
        return duplicate

    def add_exported_program(self, exported_program: Any) -> None:
        """Add the program as `torch.export` gave it.

        Args:
            exported_program: An ExportedProgram, or a dict of them, whose `forward` is taken. None adds nothing.
        """
        program = None if exported_program is None else adding.by_method(exported_program).get("forward")
        if program is not None:
            if members.ATEN_GRAPH in self._graph_names:
                raise UsageError("ETRecord", "it already has its exported program", "Start from a new ETRecord.")
            self._add_graph(members.ATEN_GRAPH, program)
            self._updates[_GRAPH_ID] = b"%d" % id(program.graph)

    def add_edge_dialect_program(self, edge_dialect_program: Any) -> None:
        """Add the edge program, as it is now. Do so before it is delegated.

        Args:
            edge_dialect_program: What `to_edge` returned, or its ExportedPrograms.
        """
        if self._edge_names:
            raise UsageError("ETRecord", "it already has its edge program", "Start from a new ETRecord.")
        for method, program in adding.by_method(edge_dialect_program).items():
            self._add_graph(f"{members.EDGE_GRAPH}/{method}", program)

    def add_executorch_program(self, executorch_program: Any) -> None:
        """Add the links from the final program's instructions to the edge graph.

        Args:
            executorch_program: What `to_executorch` returned. A BundledProgram of it also gives inputs and outputs.
        """
        if self._debug_handle_map is not None:
            raise UsageError("ETRecord", "it already has its final program", "Add the other one to a copy().")
        is_bundle = hasattr(executorch_program, "method_test_suites")
        self._updates |= adding.map_members(executorch_program.executorch_program if is_bundle else executorch_program)
        if is_bundle:
            self.update_representative_inputs(executorch_program)
            self.update_reference_outputs(executorch_program)

    def add_extra_export_modules(self, extra_recorded_export_modules: Mapping[str, Any]) -> None:
        """Add further programs, which `graph_map` then has as NAME/METHOD.

        Args:
            extra_recorded_export_modules: Exported or edge programs, by name.
        """
        reserved = (members.ATEN_GRAPH, members.EDGE_GRAPH, *_OF_THE_FINAL_PROGRAM, _GRAPH_ID, RECORD_MARKER)
        for name, module in extra_recorded_export_modules.items():
            if name.startswith(reserved):
                raise UsageError("ETRecord", f"the name {name} is the format's own", "Choose another.")
            for method, program in adding.by_method(module).items():
                self._add_graph(f"{name}/{method}", program)

    def update_representative_inputs(self, representative_inputs: Any) -> None:
        """Set the inputs that `calculate_numeric_gap` runs the graph on.

        Args:
            representative_inputs: Those of `forward`, or a BundledProgram, whose first case for `forward` is taken.
        """
        if suites := getattr(representative_inputs, "method_test_suites", None):
            first_cases = {suite.method_name: suite.test_cases[0].inputs for suite in suites}
            representative_inputs = first_cases.get("forward")
        self._updates[members.REPRESENTATIVE_INPUTS] = representative_inputs

    def update_reference_outputs(self, reference_outputs: Any) -> None:
        """Set what an event block gives as its `reference_output`.

        Args:
            reference_outputs: A list with each case's outputs, a dict of such lists by method, or a BundledProgram.
        """
        if suites := getattr(reference_outputs, "method_test_suites", None):
            by_method = {suite.method_name: [case.expected_outputs for case in suite.test_cases] for suite in suites}
        elif isinstance(reference_outputs, Mapping):
            by_method = dict(reference_outputs)
        else:
            by_method = {"forward": reference_outputs}
        self._updates[members.REFERENCE_OUTPUTS] = by_method

    def save(self, path: Any, *, force: bool = False) -> None:
        """Write the record, with its updates.

        Args:
            path: A path, or a binary file. It may be the one that the record was read from.
            force: Also replace a file that etscope did not write, or that has changed since.
        """
        if not self._edge_names or self._debug_handle_map is None:
            remedy = "Call add_edge_dialect_program and add_executorch_program first."
            raise UsageError("ETRecord", "it needs an edge program and a final program to be saved", remedy)
        if isinstance(path, str | os.PathLike):
            is_update = self._record is not None and is_among(Path(path), self._record.blob)
            Destination(path, "a record", force=force or is_update).write(self._write)
        else:
            self._write(path)

    @property
    def _graph_names(self) -> list[str]:
        return list(dict.fromkeys([*(self._record.graph_names if self._record else ()), *self._programs]))

    @property
    def _edge_names(self) -> list[str]:
        return [name for name in self._graph_names if name.startswith(members.EDGE_GRAPH)]

    def _add_graph(self, name: str, program: Any) -> None:
        self._updates |= adding.graph_members(name, program)
        self._programs[name] = program

    def _program(self, name: str) -> Any:
        if name not in self._programs:
            from etscope.devtools.etrecord.rebuilding import exported_program

            assert self._record is not None
            self._programs[name] = exported_program(self._record, name)
        return self._programs[name]

    def _json(self, member: str) -> Any:
        if member in self._updates:
            return json.loads(self._updates[member])
        return self._record.json(member) if self._record and member in self._kept else None

    def _saved(self, member: str) -> Any:
        if member in self._updates:
            return self._updates[member]
        return as_torch(self._record.saved(member)) if self._record and member in self._kept else None

    def _write(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for name in dict.fromkeys([RECORD_MARKER, *self._kept, *self._updates]):
                with archive.open(name, "w", force_zip64=True) as member:
                    if isinstance(self._updates.get(name), bytes):
                        member.write(self._updates[name])
                    elif name in self._updates:
                        import torch

                        torch.save(self._updates[name], member)
                    elif self._record and name in self._kept:
                        member.write(self._record.member(name))


class ParsedETRecord(ETRecord):
    """Adds what etscope itself needs, so that ETRecord has only ExecuTorch's names."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self._record = record
        self._kept = list(record.members)

    def source(self) -> Source:
        """Return the record's file, which spares a copy of the weights, or a new copy if it has updates."""
        return self._record.blob if self._record and not self._updates else _saved_in_memory(self)


def parse_etrecord(etrecord_path: Any) -> ETRecord:
    """Open a record, without running any code from it.

    Args:
        etrecord_path: A path, or a binary file.
    """
    source = etrecord_path.read() if hasattr(etrecord_path, "read") else etrecord_path
    return ParsedETRecord(Record(source))


def record_source(etrecord: Any) -> Source:
    """Return what to read, given a path, etscope's ETRecord, or ExecuTorch's own in memory."""
    if isinstance(etrecord, ParsedETRecord):
        return etrecord.source()
    if hasattr(etrecord, "save"):
        return _saved_in_memory(etrecord)
    return etrecord


def generate_etrecord(
    et_record: Any,
    edge_dialect_program: Any,
    executorch_program: Any,
    exported_program: Any = None,
    extra_recorded_export_modules: Any = None,
    *,
    force: bool = False,
) -> None:
    """Write a record. ExecuTorch's programs are serialised by ExecuTorch.

    Args:
        et_record: Where to write: a path, or a binary file.
        edge_dialect_program: The edge program, before delegation; or the result of `etscope.export.lower`.
        executorch_program: The final program, or the result of `etscope.export.lower`. A BundledProgram of either
            also gives the record its inputs and reference outputs.
        exported_program: The program as `torch.export` gave it. Only with ExecuTorch's programs.
        extra_recorded_export_modules: Further programs to keep, by name. Only with ExecuTorch's programs.
        force: Also replace a file that etscope did not write, or that has changed since.
    """
    from etscope.export.lowering import Lowered

    is_bundle = hasattr(executorch_program, "method_test_suites")
    program = executorch_program.executorch_program if is_bundle else executorch_program
    buffer = io.BytesIO()
    if isinstance(program, Lowered):
        with tempfile.TemporaryDirectory() as folder:
            buffer.write((program.save(folder) / "model.etrecord").read_bytes())
    else:
        from executorch.devtools import etrecord

        etrecord.generate_etrecord(
            buffer, edge_dialect_program, program, exported_program, extra_recorded_export_modules
        )
    record = ParsedETRecord(Record(buffer.getbuffer()))
    if is_bundle:
        record.update_representative_inputs(executorch_program)
        record.update_reference_outputs(executorch_program)
    record.save(et_record, force=force)


def _saved_in_memory(etrecord: Any) -> memoryview:
    buffer = io.BytesIO()
    etrecord.save(buffer)
    return buffer.getbuffer()
