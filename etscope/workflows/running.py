"""From a program to a capture."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from etscope.capture.finding import CaptureFiles, FileRole, find_files
from etscope.capture.opening import ReadSettings, read_capture
from etscope.capture.origin import revision_of
from etscope.capture.writing import writing_capture
from etscope.errors import UsageError
from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import PathLike
from etscope.files.blob import Source, Sources
from etscope.inspector.attribution.failures import name_layers
from etscope.inspector.attribution.phases import DECODE, ENCODE, PREFILL
from etscope.inspector.attribution.profile import Profile, join
from etscope.inspector.inspector import Inspector
from etscope.inspector.opening import open_profile
from etscope.program.bundle import program_in
from etscope.program.dataflow import tensors_among
from etscope.program.model import Program, Tensor
from etscope.support.caller import option
from etscope.support.termination import unwinding_on_sigterm
from etscope.targets.capturing import CaptureError, RunSettings, capture_runs
from etscope.targets.choosing import Place, target_for
from etscope.targets.generation import DecoderMethod, Prompt, decoders_of, generate
from etscope.workflows.capture_folder import capture_folder
from etscope.workflows.steps import best_steps


def run(
    program: Source,
    inputs: Any = None,
    *,
    method: str | Sequence[str] | None = None,
    etrecord: Source | None = None,
    data: Sources | None = None,
    runtime: str | None = None,
    device: str | None = None,
    runner: PathLike | None = None,
    threads: int | None = None,
    timeout: float | None = None,
    backend_options: OptionValues | None = None,
    runs: int = 20,
    warmup: int = 3,
    tensors: str = "off",
    commit: str | None = None,
    date: str | None = None,
    folder: PathLike | None = None,
    force: bool = False,
    extensions: Extensions | None = None,
) -> Inspector:
    """Run a ready program with tracing, and open the capture. The other arguments are as for `profile`.

    Args:
        program: A .pte file, its bytes, or a folder that holds one.
        inputs: A tuple of tensors, a list of them for several calls, a dict of them by method, or a file.
            By default the saved ones, or else the record's examples, or else ones.
        method: Only this method, or these.
        etrecord: Its record, if that does not lie beside it.
        data: Its external weights, likewise.
    """
    place = Place(runtime=runtime, device=device, runner=runner, threads=threads, timeout=timeout)
    settings = RunSettings(
        runs=runs,
        warmup=warmup,
        tensors=tensors,
        backend_options=backend_options or {},
        extensions=extensions or NO_EXTENSIONS,
        revision=revision_of(commit, date),
    )
    methods = [method] if isinstance(method, str) else list(method or ())
    with unwinding_on_sigterm(), capture_folder(folder) as kept:
        run_program(
            program,
            kept.path,
            place,
            settings,
            etrecord=etrecord,
            data=data,
            inputs=inputs,
            methods=methods,
            force=force,
        )
    return kept.inspector(settings.extensions)


def run_program(
    program: Source,
    folder: PathLike,
    place: Place,
    settings: RunSettings,
    *,
    etrecord: Source | None,
    data: Sources | None,
    inputs: Any,
    methods: Sequence[str],
    prompt: Prompt | None = None,
    force: bool = False,
) -> Profile:
    """Run a .pte file, or the one in a folder, and make a capture of it."""
    given = _given_files(program, folder, etrecord, data)
    opened = read_capture(given, ReadSettings())
    model = replace(given, calls=None, eager=None, manifest=None)
    parsed = opened.require_program("running")
    target = target_for(place, parsed, settings.extensions)
    target.check_options(settings.backend_options)
    target.prepare()
    decoders = decoders_of(parsed, opened.record, methods) if prompt else []
    if prompt:  # All that is left to choose is the encoder, if there is one.
        methods = _encoders(parsed, decoders)
    if prompt and inputs and not methods:
        raise UsageError(option("inputs"), "with a prompt these are an encoder's, and there is none", "Leave them out.")
    steps, notes = best_steps(opened, inputs, methods) if methods or not prompt else ([], [])
    # Eager PyTorch's outputs hold as long as the calls are the same.
    model = replace(model, eager=given.eager if inputs is None and not methods and not prompt else None)
    phases: list[str] = []
    with writing_capture(folder, carried=model.besides_traces(), inputs=inputs, notes=notes, force=force) as writer:
        try:
            if prompt:
                generation = generate(
                    target, model, parsed, decoders, prompt, before=steps, settings=settings, scratch=writer.scratch
                )
                phases = _unclear_phases(len(steps), len(generation.steps), prompt, decoders) * settings.runs
                steps = generation.steps
                notes.append(f"Greedy decoding gave the tokens {', '.join(map(str, generation.tokens))}.")
            files, manifest = capture_runs(target, model, steps, settings, writer.scratch)
        except CaptureError as error:
            raise name_layers(error, error.files) from error
        manifest = replace(manifest, notes=notes, stated_phases=phases)
        writer.commit(files, manifest, check=partial(join, extensions=settings.extensions))
    return open_profile(folder, extensions=settings.extensions)


def _unclear_phases(encodings: int, calls: int, prompt: Prompt, decoders: Sequence[DecoderMethod]) -> list[str]:
    """Return each call's phase, if a part of the prompt goes a token at a time, which would look like decode."""
    reader = decoders[0]
    left_over = len(prompt.tokens) % reader.most_tokens
    # A dynamic method takes what is left over in one call; after a fixed one, it goes a token at a time.
    ends_in_single_tokens = left_over == 1 if reader.spec(reader.tokens).dynamic else left_over > 0
    if reader.most_tokens > 1 and not ends_in_single_tokens:
        return []
    return [ENCODE] * encodings + [PREFILL] * (calls - encodings - prompt.steps) + [DECODE] * prompt.steps


def _given_files(program: Source, folder: PathLike, etrecord: Source | None, data: Sources | None) -> CaptureFiles:
    files = find_files(program)
    bundle = files.only(FileRole.BUNDLE)
    blob = program_in(bundle) if bundle else files.only(FileRole.PROGRAM)
    if blob is None:
        raise UsageError(files.name, "there is no program here", "Name a .pte file, or the folder that holds one.")
    is_file = isinstance(program, str | os.PathLike) and os.path.isfile(program)
    if is_file and os.path.isdir(folder) and Path(str(program)).parent.samefile(folder):
        files = find_files(folder)  # The program stays where it is, and so do its record and weights.
    return CaptureFiles(
        name=files.name,
        program=blob,
        record=files.only(FileRole.RECORD, etrecord),
        data=files.weights_files(data),
        calls=files.only(FileRole.CALLS),
        eager=files.only(FileRole.EAGER),
        manifest=files.only(FileRole.MANIFEST),
    )


def _encoders(program: Program, decoders: Sequence[DecoderMethod]) -> list[str]:
    """Find the method whose outputs the decoder takes, besides tokens and positions."""
    decoder = decoders[0]
    places = [place for place in range(len(decoder.method.inputs)) if place not in (decoder.tokens, decoder.position)]
    wanted = [spec.type for spec in map(decoder.spec, places) if isinstance(spec, Tensor)]
    if not wanted:
        return []
    for method in program.methods.values():
        if [tensor.type for tensor in tensors_among(method, method.outputs)] == wanted:
            return [method.name]
    cause = f"{decoder.method.name} also takes {', '.join(map(str, wanted))}, which no other method gives"
    raise UsageError(program.name, cause, f"Save each call's inputs, and pass them with {option('inputs')}.")
