"""What the program and the record, together, say about each method."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from etscope.capture.opening import Capture
from etscope.errors import MismatchError
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.record import MethodMap, Record
from etscope.etrecord.source_graph import SourceGraph
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.inspector.attribution.links import Links, link
from etscope.inspector.attribution.listing import Listing, has_jumps, list_program
from etscope.program.model import DelegateCall, Method

WRONG_FILE_REMEDY = "Use the file from the export that made the program that ran, or leave it out."


@dataclass
class MethodModel:
    """One method. Either file may be missing, and each part is worked out when it is first asked for."""

    name: str
    method: Method | None = None
    record: Record | None = None
    extensions: Extensions = NO_EXTENSIONS
    payload_decodings: dict[int, dict[object, Any]] = field(default_factory=dict, repr=False)  # By instruction.

    @cached_property
    def maps(self) -> MethodMap:
        return self.record.methods.get(self.name, MethodMap()) if self.record else MethodMap()

    @cached_property
    def graph(self) -> GraphIndex | None:
        """The graph that the program was made from, and that its debug handles belong to."""
        if self.record is None or self.name not in self.record.methods:
            return None
        transformed = self.record.transformed_graph(self.name)
        return GraphIndex(transformed) if transformed else self.source_graph

    @cached_property
    def source_graph(self) -> SourceGraph | None:
        """The graph before any transform passes, which numerics runs as the reference. With none, it is `graph`."""
        if self.record is None or self.name not in self.record.methods:
            return None
        return self.record.source_graph(self.name)

    @cached_property
    def listing(self) -> Listing | None:
        return list_program(self.method) if self.method else None

    def links(self, traced: Listing) -> Links:
        """Link the instructions to the record. `traced` stands in for the program when there is none."""
        if self.listing is not None:
            return self._program_links
        if self.graph is None:
            return Links()
        complete = any(entry.was_timed for entry in traced.values()) and not has_jumps(traced)
        return link(traced, self.maps, self.graph, complete=complete)

    def payload(self, instruction: int) -> memoryview | None:
        if self.method is None or not 0 <= instruction < len(self.method.instructions):
            return None
        call = self.method.instructions[instruction]
        return self.method.delegates[call.delegate].payload if isinstance(call, DelegateCall) else None

    def refuse_for(self, difference: str | None) -> None:
        """Raise MismatchError if the program and the record have a difference."""
        if difference and self.record:
            cause = f"this ETRecord is not the program's: in {self.name}, {difference}"
            raise MismatchError(self.record.name, cause, WRONG_FILE_REMEDY)

    @cached_property
    def _program_links(self) -> Links:
        if self.graph is None or self.listing is None:
            return Links()
        links = link(self.listing, self.maps, self.graph, complete=True)
        self.refuse_for(links.refusal)
        return links


def method_models(capture: Capture, extensions: Extensions) -> dict[str, MethodModel]:
    """Model the program's methods, or else the record's."""
    program = capture.program
    record = capture.record
    recorded = list(record.methods) if record else []
    if program is None:
        return {name: MethodModel(name, record=record, extensions=extensions) for name in recorded}
    unknown = [name for name in recorded if name not in program.methods]
    if record and unknown:
        cause = (
            f"this ETRecord is not the program's: it has a method {min(unknown)}, "
            f"and {program.name} has {', '.join(program.methods)}"
        )
        raise MismatchError(record.name, cause, WRONG_FILE_REMEDY)
    return {
        name: MethodModel(name, method=method, record=record, extensions=extensions)
        for name, method in program.methods.items()
    }
