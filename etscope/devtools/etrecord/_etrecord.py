"""An ETRecord whose graphs are rebuilt only when a script asks for them."""

import io
import os
import tempfile
import zipfile
from collections.abc import Mapping
from functools import cached_property
from typing import Any, BinaryIO

from etscope.devtools.values import as_torch
from etscope.etrecord import record as members
from etscope.etrecord.record import Record
from etscope.files import atomic
from etscope.files.blob import Source


class ETRecord:
    """A model's graphs and their links to its program. Get one from `parse_etrecord`."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._updates: dict[str, Any] = {}  # By member name.

    @cached_property
    def edge_dialect_program(self) -> Any:
        """One program, or a dict of them if there are several methods."""
        programs = {
            name.partition("/")[2]: self._program(name)
            for name in self._record.graph_names
            if name.startswith(members.EDGE_GRAPH)
        }
        return programs if len(programs) > 1 else next(iter(programs.values()), None)

    @cached_property
    def exported_program(self) -> Any:
        """The program as `torch.export` gave it, if the record has it."""
        return self._program(members.ATEN_GRAPH) if members.ATEN_GRAPH in self._record.graph_names else None

    @cached_property
    def graph_map(self) -> dict[str, Any]:
        """The record's further programs, by name."""
        return {
            name: self._program(name)
            for name in self._record.graph_names
            if name != members.ATEN_GRAPH and not name.startswith(members.EDGE_GRAPH)
        }

    @property
    def export_graph_id(self) -> int:
        return self._record.json("export_graph_id") or 0

    # The next four are private in name only: ExecuTorch's record has them, and scripts read them.

    @cached_property
    def _debug_handle_map(self) -> Any:
        return self._record.json(members.HANDLE_MAP)

    @cached_property
    def _delegate_map(self) -> Any:
        return self._record.json(members.DELEGATE_MAP)

    @property
    def _representative_inputs(self) -> Any:
        return self._saved(members.REPRESENTATIVE_INPUTS)

    @property
    def _reference_outputs(self) -> Any:
        return self._saved(members.REFERENCE_OUTPUTS)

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

    def save(self, path: Any) -> None:
        """Write the record, with its updates.

        Args:
            path: A path, or a binary file.
        """
        if isinstance(path, str | os.PathLike):
            with atomic.replacing(path) as file:
                self._write(file)
        else:
            self._write(path)

    def _program(self, name: str) -> Any:
        from etscope.devtools.etrecord.rebuilding import exported_program

        return exported_program(self._record, name)

    def _saved(self, member: str) -> Any:
        if member in self._updates:
            return self._updates[member]
        return as_torch(self._record.saved(member))

    def _write(self, file: BinaryIO) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for name in self._record.members | self._updates:
                with archive.open(name, "w", force_zip64=True) as member:
                    if name in self._updates:
                        import torch

                        torch.save(self._updates[name], member)
                    else:
                        member.write(self._record.member(name))


class _ParsedETRecord(ETRecord):
    """Adds what `record_source` needs, so that ETRecord itself has only ExecuTorch's names."""

    def source(self) -> Source:
        """Its file, which spares a copy of the weights, unless it was updated since."""
        return _saved_in_memory(self) if self._updates else self._record.blob


def parse_etrecord(etrecord_path: Any) -> ETRecord:
    """Open a record, without running any code from it.

    Args:
        etrecord_path: A path, or a binary file.
    """
    source = etrecord_path.read() if hasattr(etrecord_path, "read") else etrecord_path
    return _ParsedETRecord(Record(source))


def record_source(etrecord: Any) -> Source:
    """From a path, one of our records, or ExecuTorch's own ETRecord in memory."""
    if isinstance(etrecord, _ParsedETRecord):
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
) -> None:
    """Write a record. ExecuTorch's programs are serialised by ExecuTorch.

    Args:
        et_record: Where to write: a path, or a binary file.
        edge_dialect_program: The edge program, before delegation; or the result of `etscope.export.lower`.
        executorch_program: The final program, or the result of `etscope.export.lower`. A BundledProgram of either
            also gives the record its inputs and reference outputs.
        exported_program: The program as `torch.export` gave it. Only with ExecuTorch's programs.
        extra_recorded_export_modules: Further programs to keep, by name. Only with ExecuTorch's programs.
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
    record = ETRecord(Record(buffer.getbuffer()))
    if is_bundle:
        record.update_representative_inputs(executorch_program)
        record.update_reference_outputs(executorch_program)
    record.save(et_record)


def _saved_in_memory(etrecord: Any) -> memoryview:
    buffer = io.BytesIO()
    etrecord.save(buffer)
    return buffer.getbuffer()
