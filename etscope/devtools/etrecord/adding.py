"""ExecuTorch's objects as the members of a record. ExecuTorch serializes its own graphs."""

import json
from collections.abc import Mapping
from typing import Any

from etscope.errors import UsageError
from etscope.etrecord import record as members


def by_method(program: Any) -> dict[str, Any]:
    """Return the ExportedPrograms of a program, a dict of them, an EdgeProgramManager or an ExirExportedProgram."""
    if isinstance(program, Mapping):
        return dict(program)
    if hasattr(program, "graph_signature"):
        return {"forward": program}
    if hasattr(program, "methods") and hasattr(program, "exported_program"):
        return {name: program.exported_program(name) for name in sorted(program.methods)}
    if hasattr(program, "exported_program"):
        return {"forward": program.exported_program}
    raise UsageError("ETRecord", f"a {type(program).__name__} holds no graph", "Pass an exported or an edge program.")


def graph_members(name: str, program: Any) -> dict[str, bytes]:
    from executorch.exir.serde.serialize import serialize

    artifact = serialize(program)
    return {
        name: artifact.exported_program,
        name + members.STATE_DICT: artifact.state_dict,
        name + members.CONSTANTS: artifact.constants,
        name + members.EXAMPLE_INPUTS: artifact.example_inputs,
    }


def map_members(program: Any) -> dict[str, bytes]:
    """Return the members that link a final program's instructions to the graph."""
    if not hasattr(program, "debug_handle_map"):
        remedy = "Pass what to_executorch() returned, or a BundledProgram of it."
        raise UsageError("ETRecord", f"a {type(program).__name__} is no final program", remedy)
    maps = {
        members.HANDLE_MAP: program.debug_handle_map,
        members.DELEGATE_MAP: program.delegate_map,
        members.OUTPUT_COUNTS: program.instruction_id_to_num_outs_map,
    }
    return {name: json.dumps(mapping).encode() for name, mapping in maps.items()}
