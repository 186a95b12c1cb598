"""The calls that a language model makes of a prompt: greedy decoding, with each step's token and position fed back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from etscope.capture.finding import CaptureFiles
from etscope.errors import UsageError
from etscope.etrecord.record import Record
from etscope.program.failures import RunError
from etscope.program.model import Method, Program, Tensor
from etscope.program.signature import INDEX_TYPES, decoder_signature, method_inputs, method_named
from etscope.support.caller import option
from etscope.targets.arranging import input_names
from etscope.targets.capturing import CaptureError, RunSettings, Step
from etscope.targets.job import Call, Instance, Job, Target
from etscope.targets.values import NextToken, best_token, tensor_of
from etscope.tensors.data import TensorData

_CONTEXT_METHOD = "get_max_context_len"  # `export_llm` writes it.


@dataclass(frozen=True, kw_only=True)
class Prompt:
    tokens: Sequence[int]
    steps: int  # Calls after those that read the prompt.


@dataclass(frozen=True)
class GreedyDecoding:
    steps: list[Step]
    tokens: list[int]  # The new ones.


@dataclass(frozen=True, kw_only=True)
class DecoderMethod:
    """A method that takes token ids. The fields are places among its inputs."""

    method: Method
    tokens: int
    position: int | None  # None if it has no cache.

    @classmethod
    def of(cls, method: Method, record: Record | None) -> "DecoderMethod | None":
        inputs = method_inputs(method, input_names(record, method.name))
        tensors = [given for given in inputs if isinstance(method.values[method.inputs[given.place]], Tensor)]
        signature = decoder_signature(tensors)
        if signature.tokens is None or signature.tokens.type.dtype not in INDEX_TYPES:
            return None
        position = signature.position.place if signature.position else None
        return cls(method=method, tokens=signature.tokens.place, position=position)

    @property
    def most_tokens(self) -> int:
        return self.spec(self.tokens).type.numel

    def spec(self, place: int) -> Any:
        return self.method.values[self.method.inputs[place]]

    def inputs(self, tokens: Sequence[int] | NextToken, start: int, context: Sequence[TensorData]) -> list[Any]:
        """`context` is an encoder's outputs, for the inputs that are neither tokens nor positions."""
        count = 1 if isinstance(tokens, NextToken) else len(tokens)
        unused = iter(context)
        inputs: list[Any] = []
        for place in range(len(self.method.inputs)):
            spec = self.spec(place)
            if place == self.tokens:
                inputs.append(tokens if isinstance(tokens, NextToken) else _as_input(tokens, spec))
            elif place == self.position:  # It takes every token's position, or only the first's.
                inputs.append(_as_input(range(start, start + min(count, spec.type.numel)), spec))
            else:
                inputs.append(next(unused, None) if isinstance(spec, Tensor) else spec)
        return inputs


def decoders_of(program: Program, record: Record | None, names: Sequence[str]) -> list[DecoderMethod]:
    """Return the method that reads the prompt, then the one that takes a token at a time. They may be the same."""
    methods = [method_named(program, name) for name in names or program.methods]
    decoders = [decoder for method in methods if (decoder := DecoderMethod.of(method, record))]
    if not decoders or len(decoders) > 2:
        cause = f"{len(decoders) or 'none'} of its methods could take token ids and a position"
        raise UsageError(program.name, cause, f"Name the one, or the prefill and decode ones, with {option('method')}.")
    if not names:
        decoders.sort(key=lambda decoder: -decoder.most_tokens)
    return [decoders[0], decoders[-1]]


def generate(
    target: Target,
    model: CaptureFiles,
    program: Program,
    decoders: Sequence[DecoderMethod],
    prompt: Prompt,
    *,
    before: Sequence[Step],
    settings: RunSettings,
    scratch: Path,
) -> GreedyDecoding:
    """Decode once, untimed, to learn each step's inputs. `before` are an encoder's calls."""
    _require_room(program, decoders[1], prompt)

    def run(steps: Sequence[Step]) -> list[list[Any]]:
        assert model.program is not None
        instance = Instance(program=model.program, data=model.data, backend_options=settings.backend_options)
        calls = [Call(instance=instance, method=step.method, inputs=step.inputs, keeps_outputs=True) for step in steps]
        try:
            outcome = target.run(Job(calls=calls, extensions=settings.extensions, description="Generating"), scratch)
        except RunError as error:
            raise CaptureError.of(error, model) from error
        return [outcome.calls[call].outputs or [] for call in calls]

    context = [output for output in run(before)[-1] if isinstance(output, TensorData)] if before else []
    steps = [*before, *_steps(decoders, prompt, context)]
    outputs = run(steps)
    # Each step's token is the best of the step before.
    for number in range(len(steps) - prompt.steps, len(steps)):
        token = best_token(outputs[number - 1][0])
        inputs = [value.holding(token) if isinstance(value, NextToken) else value for value in steps[number].inputs]
        steps[number] = Step(steps[number].method, inputs)
    return GreedyDecoding(steps, [best_token(step_outputs[0]) for step_outputs in outputs[-1 - prompt.steps :]])


def _steps(decoders: Sequence[DecoderMethod], prompt: Prompt, context: Sequence[TensorData]) -> Iterator[Step]:
    reader, stepper = decoders
    start = 0
    while start < len(prompt.tokens):
        # A method of one fixed length takes whole chunks, and what is left goes a token at a time.
        fits = reader.spec(reader.tokens).dynamic or len(prompt.tokens) - start >= reader.most_tokens
        decoder = reader if fits else stepper
        chunk = prompt.tokens[start : start + decoder.most_tokens]
        yield Step(decoder.method.name, decoder.inputs(chunk, start, context))
        start += len(chunk)
    spec = stepper.spec(stepper.tokens)
    next_token = NextToken(dtype=spec.dtype, rank=len(spec.shape))
    for position in range(start, start + prompt.steps):
        yield Step(stepper.method.name, stepper.inputs(next_token, position, context))


def _require_room(program: Program, stepper: DecoderMethod, prompt: Prompt) -> None:
    if stepper.position is None and (prompt.steps or len(prompt.tokens) > stepper.most_tokens):
        cause = f"{stepper.method.name} takes no position, so it has no cache to go on from"
        raise UsageError(program.name, cause, "Export it with a KV cache, or run a short prompt with no steps.")
    constant = program.methods.get(_CONTEXT_METHOD)
    limit = constant.values[constant.outputs[0]] if constant and constant.outputs else None
    needed = len(prompt.tokens) + prompt.steps
    if isinstance(limit, int) and needed > limit:
        cause = f"the prompt and the steps need {needed} positions, and its cache has {limit}"
        raise UsageError(program.name, cause, f"Shorten the prompt, or lower {option('steps')}.")


def _as_input(numbers: Sequence[int], spec: Tensor) -> TensorData:
    shape = (*[1] * (len(spec.shape) - 1), len(numbers)) if spec.shape else ()
    return tensor_of(np.reshape(numbers, shape), spec.dtype)
