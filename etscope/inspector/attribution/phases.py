"""Each run's phase. A method's time depends on its inputs' shapes, and on whether it reads or writes text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from etscope.capture.input_heads import CallHeads
from etscope.errors import FormatError
from etscope.inspector.attribution.decoders import inputs_of, is_decoder, signature_of
from etscope.inspector.attribution.prefills import infer_prefills
from etscope.inspector.attribution.run_methods import expand_run_methods
from etscope.inspector.attribution.saved_inputs import calls_by_run
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.token_counts import UNKNOWN, TokenCounts, count_tokens
from etscope.program.signature import DecoderSignature
from etscope.support.caller import hint
from etscope.support.results import Word
from etscope.support.wording import shapes_in_words

PREFILL = "prefill"
DECODE = "decode"
ENCODE = "encode"
_UNKNOWN_SHAPES = "unknown"

_DECODE_METHOD = re.compile(r"decode(?!r)|^kv_forward$", re.IGNORECASE)  # The second is Qualcomm's name for it.


class Basis(Word):
    """How a method's phases are known."""

    STATED = "stated"
    METHOD = "method"  # Its name says so.
    INPUTS = "inputs"
    SHAPES = "shapes"  # Captured, or fixed at export.
    INFERRED = "inferred"  # From the times.


def part_label(method: str, phase: str | None) -> str:
    """Return `forward (decode)`, or the method alone if the phase adds nothing."""
    return method if phase in (None, method) else f"{method} ({phase})"


@dataclass(frozen=True, eq=False, kw_only=True)
class Part:
    """Runs of one method in one phase. No figure is ever taken over two parts."""

    method: str
    phase: str | None
    runs: np.ndarray

    @property
    def label(self) -> str:
        return part_label(self.method, self.phase)


class Phases:
    """Either all of a method's timed runs have a phase, or none has.

    Attributes:
        names: The phases, in order of first appearance; empty for most models.
        of_run: Each run's place in `names`, or -1.
        tokens: How many tokens each run took in each sequence, or UNKNOWN.
        position: The position of each run's first token, or UNKNOWN.
        basis: How the phases are known, for each method that has them.
    """

    def __init__(self, timings: Timings, stated: str | Sequence[str] | None) -> None:
        self._timings = timings
        count = len(timings.runs)
        self.tokens = np.full(count, UNKNOWN)
        self.position = np.full(count, UNKNOWN)
        self.basis: dict[str, Basis] = {}
        self._signatures: dict[str, DecoderSignature] = {}
        self._unclear: list[str] = []
        self._damage: list[str] = []

        self._labels = np.full(count, None, object)
        if stated is not None:
            self._state(stated)
        self._label_each_method()
        self.names: list[str] = [name for name in dict.fromkeys(self._labels.tolist()) if name]
        self.of_run = np.full(count, -1)
        for number, name in enumerate(self.names):
            self.of_run[self._labels == name] = number

    def of(self, run: int) -> str | None:
        return self._labels[run]

    def parts(self, selected: np.ndarray) -> list[Part]:
        """Return the parts with a run in the mask `selected`, by method and phase. Constant methods come last."""
        timings = self._timings
        parts = []
        for number, method in enumerate(timings.methods):
            runs = np.flatnonzero(selected & (timings.method_of_run == number))
            for phase in np.unique(self.of_run[runs]).tolist():
                in_phase = runs[self.of_run[runs] == phase]
                parts.append(Part(method=method, phase=self.of(in_phase[0]), runs=in_phase))
        return sorted(parts, key=lambda part: part.method in timings.constant_methods)

    def input_shapes(self, run: int) -> dict[int, tuple[int, ...]]:
        """Return each input's real shape where it is known, by its place among the method's inputs."""
        method = self._timings.method_of(run)
        model = self._timings.models.get(method)
        arguments = inputs_of(model) if model else []
        shapes = {argument.place: argument.type.shape for argument in arguments if not argument.type.dynamic}
        if run in self._calls:
            shapes |= {place: head.shape for place, head in self._calls[run].inputs.items()}
        signature = self._signatures.get(method, DecoderSignature())
        if signature.tokens and signature.tokens.type.shape and self.tokens[run] != UNKNOWN:
            shape = list(shapes.get(signature.tokens.place, signature.tokens.type.shape))
            shape[signature.token_axis] = int(self.tokens[run])
            has_a_batch = max(shape[: signature.token_axis], default=1) > 1  # Its size may be only a bound.
            if signature.tokens.place in shapes or not has_a_batch:
                shapes[signature.tokens.place] = tuple(shape)
        return shapes

    @property
    def notes(self) -> list[str]:
        notes = list(self._damage)
        advice = hint(" Label the runs with {phases}, such as prefill,decode*.")
        notes += [
            f"{method} is a language model's decoder, but its times do not show which runs read a prompt, "
            f"so its figures may blend prefill and decode.{advice}"
            for method in self._unclear
        ]
        for part in self.parts(self._timings.timed) if self.names else []:
            if part.phase == PREFILL and self.basis[part.method] is Basis.INFERRED:
                notes.append(
                    f"The phases of {part.method} are inferred from its operators' times, so a prompt's length is "
                    f"unknown and a very short one may pass for decode.{hint(' {phases} states them.')}"
                )
        is_known_by_size = not {Basis.INPUTS, Basis.SHAPES}.isdisjoint(self.basis.values())
        if DECODE in self.names and PREFILL not in self.names and is_known_by_size:
            advice = hint("; to count those runs apart, give {phases}, such as prefill*12,decode*")
            notes.append(f"No run takes several tokens, so a prompt fed one by one counts as decode{advice}.")
        return notes

    @cached_property
    def _calls(self) -> dict[int, CallHeads]:
        try:
            return calls_by_run(self._timings)
        except FormatError as error:  # Timings do not depend on them.
            self._damage.append(f"The saved inputs give no run its size: {error}")
            return {}

    def _state(self, stated: str | Sequence[str]) -> None:
        timings = self._timings
        labelled = timings.timed & ~timings.is_constant
        for process in np.unique(timings.process[labelled]):
            runs = np.flatnonzero(labelled & (timings.process == process))
            self._labels[runs] = expand_run_methods(stated, len(runs), timings.capture.name, argument="phases")
        self.basis = {timings.methods[number]: Basis.STATED for number in np.unique(timings.method_of_run[labelled])}

    def _label_each_method(self) -> None:
        timings = self._timings
        working = timings.timed & ~timings.is_constant
        runs_of = {
            timings.methods[number]: np.flatnonzero(working & (timings.method_of_run == number))
            for number in np.unique(timings.method_of_run[working])
        }
        certain = [label for label in runs_of if len(timings.possible_methods[label]) == 1]
        named = _phases_by_name([*certain, *timings.program_methods])
        for method, runs in runs_of.items():
            if method in named or is_decoder(timings, method):
                self._label_decoder(method, runs, named.get(method))
        for method, runs in runs_of.items():
            if self._signatures and method not in {*self.basis, *self._signatures} and "encode" in method.lower():
                self._labels[runs] = ENCODE
                self.basis[method] = Basis.METHOD
            elif method not in self.basis and self._may_be_dynamic(method):
                self._label_by_shapes(method, runs)

    def _may_be_dynamic(self, method: str) -> bool:
        model = self._timings.models.get(method)
        return model is None or any(argument.type.dynamic for argument in inputs_of(model))

    def _label_by_shapes(self, method: str, runs: np.ndarray) -> None:
        """Label the runs by the inputs whose shapes differ among them, if any do."""
        known = {run: self._calls[run].inputs for run in runs.tolist() if run in self._calls}
        shapes = {(place, head.shape) for inputs in known.values() for place, head in inputs.items()}
        varying = sorted(place for place, count in Counter(place for place, _ in shapes).items() if count > 1)
        if not varying:
            return
        self._labels[runs] = _UNKNOWN_SHAPES
        for run, inputs in known.items():
            if inputs.keys() >= set(varying):
                self._labels[run] = shapes_in_words(inputs[place].shape for place in varying)
        self.basis[method] = Basis.INPUTS

    def _label_decoder(self, method: str, runs: np.ndarray, named: str | None) -> None:
        signature = signature_of(self._timings.models.get(method))
        self._signatures[method] = signature
        counts = count_tokens(self._timings, runs, signature, self._calls)
        self.tokens[runs] = counts.tokens
        self.position[runs] = counts.position
        if method not in self.basis and named:
            self._labels[runs] = named
            self.basis[method] = Basis.METHOD
        elif method not in self.basis:
            self._label_by_size(method, runs, counts)
        steps = runs[(self._labels[runs] == DECODE) & (counts.tokens == UNKNOWN)]
        self.tokens[steps] = 1

    def _label_by_size(self, method: str, runs: np.ndarray, counts: TokenCounts) -> None:
        is_known = counts.tokens != UNKNOWN
        is_prefill = counts.tokens > 1
        basis = Basis.INPUTS if counts.are_from_inputs else Basis.SHAPES
        if not is_known.all():
            inferred = infer_prefills(self._timings, runs)
            if inferred is None:
                self._unclear.append(method)
                return
            is_prefill = np.where(is_known, is_prefill, inferred)
            basis = Basis.INFERRED
        self._labels[runs] = [PREFILL if prefill else DECODE for prefill in is_prefill.tolist()]
        self.basis[method] = basis


def _phases_by_name(methods: list[str]) -> dict[str, str]:
    """`decode` alone may be half of an autoencoder, so it counts only beside a `prefill`."""
    prefills = {method: PREFILL for method in methods if PREFILL in method.lower()}
    if not prefills:
        return {}
    return {method: DECODE for method in methods if _DECODE_METHOD.search(method)} | prefills
