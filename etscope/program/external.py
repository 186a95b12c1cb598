"""The weights that a program keeps in .ptd files: what it wants of them, and whether the files at hand have that."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

from etscope.errors import Damage, EtscopeError, ExecutionError, MismatchError, UsageError
from etscope.extensions.extensions import Extensions
from etscope.files.blob import Blob, Sources, open_blobs, same_bytes
from etscope.program.model import Method, Program, Tensor
from etscope.program.weights_file import WeightsEntry, read_weights_file
from etscope.support.caller import hint

_KEYS_NAMED = 3  # A missing file takes all its weights with it, and a few names are enough to tell which.
_KEY_WIDTH = 16  # A delegate's key is a long hash, and its start is enough to search for.
_REMEDY = "Use the .ptd files from the export that made the program, all of them."


@dataclass(frozen=True, eq=False, kw_only=True)
class RequiredWeight:
    """An entry that a method looks up in the weights files."""

    key: str
    nbytes: int
    tensor: Tensor | None = None  # None for a delegate's blob.
    backend: str | None = None

    def __str__(self) -> str:
        return self.key if self.backend is None else f"{self.backend}'s {self.key[:_KEY_WIDTH]}"


@dataclass(frozen=True, eq=False)
class ExternalWeights:
    """Any number of .ptd files, as one."""

    files: Sequence[Blob] = ()
    entries: Mapping[str, WeightsEntry] = field(default_factory=dict)

    @property
    def named_data(self) -> dict[str, memoryview]:
        return {key: entry.data for key, entry in self.entries.items()}

    @property
    def file_bytes(self) -> int:
        return sum(len(blob.data) for blob in self.files)

    def missing(self, wanted: Sequence[RequiredWeight]) -> list[RequiredWeight]:
        return [weight for weight in wanted if weight.key not in self.entries]

    def require_fit(self, program: Program, extensions: Extensions) -> None:
        """Refuse files that are not this program's. Having none is no mismatch.

        Files that serve one method in full are enough: the others may each have an adapter of their own.
        """
        if not self.files:
            return
        by_method = [wanted_by(method, program, extensions) for method in program.methods.values()]
        for wanted in chain.from_iterable(by_method):
            entry = self.entries.get(wanted.key)
            if entry and (difference := _difference(wanted, entry)):
                raise MismatchError(entry.file, f"these are not the weights of {program.name}: {difference}", _REMEDY)
        shortfalls = [self.missing(wanted) for wanted in by_method if wanted]
        if shortfalls and all(shortfalls):
            raise self._lacking(program, shortfalls[0])

    def require_all_of(self, method: Method, program: Program, extensions: Extensions) -> None:
        if missing := self.missing(wanted_by(method, program, extensions)):
            raise self._lacking(program, missing)

    def _lacking(self, program: Program, missing: list[RequiredWeight]) -> EtscopeError:
        keys = ", ".join(map(str, missing[:_KEYS_NAMED]))
        if len(missing) > _KEYS_NAMED:
            keys += f" and {len(missing) - _KEYS_NAMED} more"
        if not self.files:
            remedy = hint("Pass its .ptd files with {data}.", "They are in the program's .ptd files.")
            return ExecutionError(program.name, f"it needs the external weights {keys}", remedy)
        subject = ", ".join(blob.name for blob in self.files)
        return MismatchError(subject, f"{program.name} needs weights that are not here: {keys}", _REMEDY)


NO_WEIGHTS = ExternalWeights()


def read_external_weights(sources: Sources | None) -> ExternalWeights:
    """Read the .ptd files, leaving out any that only repeats the others."""
    files: list[Blob] = []
    entries: dict[str, WeightsEntry] = {}
    for blob in open_blobs(sources):
        file_entries = read_weights_file(blob)
        for key in file_entries:
            if key in entries and not same_bytes(file_entries[key].data, entries[key].data):
                remedy = hint("Name only one set of files with {data}, or move the other away.", "Move one away.")
                raise UsageError(blob.name, f"it and {entries[key].file} hold different values of {key}", remedy)
        if not files or file_entries.keys() - entries.keys():
            files.append(blob)
            entries = file_entries | entries
    return ExternalWeights(files, entries)


def wanted_by_program(program: Program, extensions: Extensions) -> list[RequiredWeight]:
    """List the external weights that any method needs, each key once."""
    wanted = (weight for method in program.methods.values() for weight in wanted_by(method, program, extensions))
    return list({weight.key: weight for weight in wanted}.values())


def wanted_by(method: Method, program: Program, extensions: Extensions) -> list[RequiredWeight]:
    """List the external weights that a method needs, each key once. An opaque delegate's needs are unknown."""
    tensors = (value for value in method.values if isinstance(value, Tensor) and value.external)
    wanted = [RequiredWeight(key=tensor.name, nbytes=tensor.type.nbytes, tensor=tensor) for tensor in tensors]
    wanted += _wanted_by_delegates(method, extensions)
    return list({weight.key: weight for weight in wanted if weight.key not in program.named_data}.values())


def _wanted_by_delegates(method: Method, extensions: Extensions) -> Iterator[RequiredWeight]:
    for delegate in method.delegates:
        reader_class = extensions.find("events", delegate.backend)
        if reader_class is None:
            continue
        with suppress(Damage):  # That is reported by whatever needs the payload.
            for key, nbytes in reader_class().named_data_sizes(delegate.payload).items():
                yield RequiredWeight(key=key, nbytes=nbytes, backend=delegate.backend)


def _difference(wanted: RequiredWeight, entry: WeightsEntry) -> str | None:
    expected = wanted.tensor
    stored = entry.tensor
    if expected is None or stored is None:
        fits = len(entry.data) == wanted.nbytes
    elif (stored.dtype, stored.shape) != (expected.dtype, expected.shape):
        return f"{wanted} is a {stored.type} here, and a {expected.type} there"
    elif stored.dim_order != expected.dim_order:
        return f"{wanted} has the dimension order {list(stored.dim_order)} here, and {list(expected.dim_order)} there"
    else:
        fits = len(entry.data) >= wanted.nbytes  # A view is stored with all of its base.
    return None if fits else f"{wanted} has {len(entry.data):,} bytes here, and {wanted.nbytes:,} there"
