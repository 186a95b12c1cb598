"""Open a program for the reference runtime."""

from collections.abc import Iterable
from dataclasses import replace

from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import Extensions
from etscope.files.blob import Source, Sources
from etscope.program import model
from etscope.program.external import read_external_weights
from etscope.program.reader import read_program
from etscope.program.signature import method_named
from etscope.program.state import SHARED_ARENA, methods_sharing_state
from etscope.runtime.delegates import Backend
from etscope.runtime.memory import SharedArena
from etscope.runtime.method import Method
from etscope.runtime.operators import UserOperators
from etscope.runtime.preparation import Resources
from etscope.runtime.tracer import Tracer


class Program:
    """A program that is open for running. Get one from `load`.

    Args:
        program: The program as its file stores it.
        resources: The weights, operators and backends that its methods may use.
    """

    def __init__(self, program: model.Program, resources: Resources) -> None:
        self._program = program
        self._resources = dict.fromkeys(program.methods, resources)
        if sharing := methods_sharing_state(program):
            arena = SharedArena(program.methods[sharing[0]].arena_sizes[SHARED_ARENA])
            self._resources |= dict.fromkeys(sharing, replace(resources, shared_arena=arena))

    @property
    def method_names(self) -> list[str]:
        return list(self._program.methods)

    def load_method(
        self,
        name: str = "forward",
        *,
        backend_options: OptionValues | None = None,
        tracer: Tracer | None = None,
        fold_constants: bool = True,
    ) -> Method:
        """A new instance of a method, with its own memory and state.

        Methods that were exported with `share_mutable_buffers` have one state for the whole Program instead. As on
        ExecuTorch, loading one sets the buffers whose initial values are stored, so load them all before running any.

        Args:
            name: One of `method_names`.
            backend_options: Options by backend, such as `{"fused": {"executor": "profiling"}}`.
            tracer: Records the load and every run.
            fold_constants: Whether to do the work on constants alone once, now.
        """
        method = method_named(self._program, name)
        resources = self._resources[name]
        return Method(method, resources, options=backend_options or {}, tracer=tracer, fold=fold_constants)


def load(
    program: Source,
    *,
    data: Sources | None = None,
    operators: UserOperators | None = None,
    backends: Iterable[type[Backend]] = (),
) -> Program:
    """Open a program for the reference runtime.

    Args:
        program: The .pte file, as a path or its bytes.
        data: Its external weights, if it has any: a .ptd file, or a list of them.
        operators: Functions from inputs to outputs, by names such as "mylib::scale". Those that are registered with
            `torch.library` are found without this.
        backends: `Backend` classes that no entry point names.
    """
    return load_with(program, data, Extensions(dict(operators or {}), backends))


def load_with(program: Source, data: Sources | None, extensions: Extensions) -> Program:
    parsed = read_program(program)
    weights = read_external_weights(data)
    weights.require_fit(parsed, extensions)
    named_data = parsed.named_data | weights.named_data
    return Program(parsed, Resources(parsed.name, named_data, extensions))
