"""From a program to a capture."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from etscope.capture.finding import CaptureFiles, Role, find_files
from etscope.capture.opening import ReadSettings, read_capture
from etscope.capture.writing import writing_capture
from etscope.errors import UsageError
from etscope.files.atomic import PathLike
from etscope.files.blob import Source, Sources, open_blob
from etscope.inspector.attribution.phases import DECODE, ENCODE, PREFILL
from etscope.inspector.attribution.profile import Profile, join
from etscope.inspector.opening import open_profile
from etscope.program.bundle import program_in
from etscope.program.dataflow import tensors_among
from etscope.program.model import Program, Tensor
from etscope.support.caller import option
from etscope.targets.capturing import RunSettings, capture_runs
from etscope.targets.choosing import Place, target_for
from etscope.targets.generation import Decoder, Prompt, decoders_of, generate
from etscope.workflows.steps import made_up_note, saved_steps, steps_on_ones

_REAL_INPUTS = "`etscope run --inputs FILE` takes real ones."


def run_program(
    program: str,
    folder: PathLike,
    place: Place,
    settings: RunSettings,
    *,
    etrecord: Source | None,
    data: Sources | None,
    inputs: Sequence[Source] | None,
    methods: Sequence[str],
    prompt: Prompt | None = None,
    force: bool = False,
) -> Profile:
    """Run a .pte file, or the one in a folder, and make a capture of it."""
    model = _model_files(program, folder, etrecord, data)
    opened = read_capture(model, ReadSettings())
    parsed = opened.require_program("running")
    target = target_for(place, parsed, settings.extensions)
    target.check_options(settings.backend_options)
    target.prepare()
    saved = [open_blob(each) for each in inputs or ()]
    decoders = decoders_of(parsed, methods) if prompt else []
    if prompt:  # All that is left to choose is the encoder, if there is one.
        methods = _encoders(parsed, decoders)
    steps = []
    if methods or not prompt:
        steps = saved_steps(parsed, opened.record, saved, methods) if saved else steps_on_ones(parsed, methods)
    elif saved:
        raise UsageError(option("inputs"), "with a prompt these are an encoder's, and there is none", "Leave them out.")
    notes = [made_up_note(parsed, steps, _REAL_INPUTS)] if steps and not saved else []
    phases: list[str] = []
    with writing_capture(folder, carried=model.besides_traces(), inputs=saved, notes=notes, force=force) as writer:
        if prompt:
            made = generate(
                target, model, parsed, decoders, prompt, before=steps, settings=settings, scratch=writer.scratch
            )
            phases = _unclear_phases(len(steps), len(made.steps), prompt, decoders) * settings.runs
            steps = made.steps
            notes.append(f"Greedy decoding gave the tokens {', '.join(map(str, made.tokens))}.")
        files, manifest = capture_runs(target, model, steps, settings, writer.scratch)
        manifest = replace(manifest, notes=notes, stated_phases=phases)
        writer.commit(files, manifest, check=partial(join, extensions=settings.extensions))
    return open_profile(folder, extensions=settings.extensions)


def _unclear_phases(encodings: int, calls: int, prompt: Prompt, decoders: Sequence[Decoder]) -> list[str]:
    """Each call's phase, if a part of the prompt goes a token at a time, which the inputs would show as decode."""
    reader = decoders[0]
    left_over = len(prompt.tokens) % reader.most_tokens
    # A dynamic method takes what is left over in one call; after a fixed one, it goes a token at a time.
    ends_in_single_tokens = left_over == 1 if reader.spec(reader.tokens).dynamic else left_over > 0
    if reader.most_tokens > 1 and not ends_in_single_tokens:
        return []
    return [ENCODE] * encodings + [PREFILL] * (calls - encodings - prompt.steps) + [DECODE] * prompt.steps


def _model_files(program: str, folder: PathLike, etrecord: Source | None, data: Sources | None) -> CaptureFiles:
    found = find_files(program)
    bundle = found.only(Role.BUNDLE)
    blob = program_in(bundle) if bundle else found.only(Role.PROGRAM)
    if blob is None:
        raise UsageError(found.name, "there is no program here", "Name a .pte file, or the folder that holds one.")
    if os.path.isfile(program) and os.path.isdir(folder) and Path(program).parent.samefile(folder):
        found = find_files(folder)  # The program stays where it is, and so do its record and weights.
    return CaptureFiles(
        name=found.name, program=blob, record=found.only(Role.RECORD, etrecord), data=found.weights_files(data)
    )


def _encoders(program: Program, decoders: Sequence[Decoder]) -> list[str]:
    """The method whose outputs the decoder takes, besides tokens and positions."""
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
