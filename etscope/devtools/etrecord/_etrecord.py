"""An ETRecord whose graphs are rebuilt only when a script asks for them."""

import io
import os
import zipfile
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from etscope.devtools.values import as_torch
from etscope.etrecord import record as members
from etscope.etrecord.record import Record
from etscope.files import atomic


class ETRecord:
    def __init__(self, record: Record) -> None:
        self._record = record
        self._updates: dict[str, Any] = {}

    def _program(self, name: str) -> Any:
        from etscope.devtools.etrecord.rebuilding import exported_program

        return exported_program(self._record, name)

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
        return self._program(members.ATEN_GRAPH) if members.ATEN_GRAPH in self._record.graph_names else None

    @cached_property
    def graph_map(self) -> dict[str, Any]:
        return {
            name: self._program(name)
            for name in self._record.graph_names
            if name != members.ATEN_GRAPH and not name.startswith(members.EDGE_GRAPH)
        }

    @property
    def export_graph_id(self) -> int:
        return self._record.json("export_graph_id") or 0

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

    def _saved(self, member: str) -> Any:
        return self._updates[member] if member in self._updates else as_torch(self._record.saved(member))

    def update_representative_inputs(self, representative_inputs: Any) -> None:
        if suites := getattr(representative_inputs, "method_test_suites", None):
            representative_inputs = next(
                (suite.test_cases[0].inputs for suite in suites if suite.method_name == "forward"), None
            )
        self._updates[members.REPRESENTATIVE_INPUTS] = representative_inputs

    def update_reference_outputs(self, reference_outputs: Any) -> None:
        if suites := getattr(reference_outputs, "method_test_suites", None):
            reference_outputs = {
                suite.method_name: [case.expected_outputs for case in suite.test_cases] for suite in suites
            }
        self._updates[members.REFERENCE_OUTPUTS] = (
            reference_outputs if isinstance(reference_outputs, Mapping) else {"forward": reference_outputs}
        )

    def save(self, path: Any) -> None:
        _write(path, self._write_to)

    def _write_to(self, file: Any) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            for name in self._record.members | self._updates:
                with archive.open(name, "w", force_zip64=True) as member:
                    if name in self._updates:
                        import torch

                        torch.save(self._updates[name], member)
                    else:
                        member.write(self._record.member(name))


def parse_etrecord(etrecord_path: Any) -> ETRecord:
    return ETRecord(Record(etrecord_path.read() if hasattr(etrecord_path, "read") else etrecord_path))


def as_record(etrecord: Any) -> Record:
    """From a path, one of ours, or ExecuTorch's own ETRecord in memory."""
    if isinstance(etrecord, ETRecord) and not etrecord._updates:
        return etrecord._record
    if not hasattr(etrecord, "save"):
        return Record(etrecord)
    etrecord.save(buffer := io.BytesIO())
    return Record(buffer.getbuffer())


def generate_etrecord(
    et_record: Any,
    edge_dialect_program: Any,
    executorch_program: Any,
    exported_program: Any = None,
    extra_recorded_export_modules: Any = None,
) -> None:
    """ExecuTorch's programs are serialised by ExecuTorch.

    For both of them, the result of `etscope.export.lower` will do.
    """
    bundled = executorch_program if hasattr(executorch_program, "method_test_suites") else None
    program, buffer = bundled.executorch_program if bundled else executorch_program, io.BytesIO()
    if hasattr(program, "_recording"):
        program._recording.write(buffer)
    else:
        from executorch.devtools import etrecord

        etrecord.generate_etrecord(
            buffer, edge_dialect_program, program, exported_program, extra_recorded_export_modules
        )
    record = ETRecord(Record(buffer.getbuffer()))
    if bundled:
        record.update_representative_inputs(bundled)
        record.update_reference_outputs(bundled)
    record.save(et_record)


def _write(target: Any, write: Callable[[Any], None]) -> None:
    if isinstance(target, str | os.PathLike):
        with atomic.replacing(target) as file:
            write(file)
    else:
        write(target)
