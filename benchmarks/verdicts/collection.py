"""Build the captures: for each recipe one export, and from it several healthy sessions and several faulty ones."""

import copy
import gc
import json
import os
import random
import shutil
import tempfile
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import executorch.kernels.quantized  # noqa: F401  (registers the kernels of undelegated quantized ops)
import torch
from torch.utils._pytree import tree_map_only

from benchmarks.verdicts import device, program_faults, rule, session_faults, traces
from benchmarks.verdicts.recipes import recipes
from benchmarks.verdicts.trial import Export, Trial
from tests import oracle

DEBUG_BYTES = 1 << 20
WITH_PROGRAM = 0.8  # The share of folders that have the program.

# What a folder holds from the device, and how often. Each has the record, a trace and the inputs.
EVIDENCE = {
    "tensors and saved outputs": 4,
    "saved outputs": 4,
    "tensors": 1,
    "outputs in the trace": 1,
}


@dataclass(frozen=True)
class Session:
    calls: list
    expected: list[rule.Expected]


def build(root, seed):
    """Make what `root` lacks of the collection for `seed`."""
    for name, recipe in recipes().items():
        folder = root / name
        if not (folder / "cases.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            random.seed(f"{seed}/{name}")
            torch.manual_seed(zlib.crc32(f"{seed}/{name}".encode()))
            cases = _build_recipe(folder, recipe)
            (folder / "cases.json").write_text(json.dumps(cases, indent=1))
            gc.freeze()  # Else each collection walks all that torch has loaded.
    (root / "built").touch()


def _build_recipe(folder, recipe):
    export = _export(folder, recipe)
    if recipe.real_fault:
        trial = Trial(fault=f"real: {recipe.name}", cause=recipe.real_fault.cause, layer=recipe.real_fault.layer)
        trials = [(trial, _session(export, export.model.calls())) for _ in range(4)]
    else:
        sessions = [_session(export, export.model.calls()) for _ in range(3)]
        unusual = _session(export, _unusual(export.model.calls()))
        trials = [(Trial(), session) for session in [*sessions, unusual]]
        trials += [(trial, random.choice(sessions)) for trial in _export_faults(export)]
        trials += _output_faults(folder, sessions)
    return [_capture(folder / f"{number:02}", export, *pair) for number, pair in enumerate(trials)]


def _export(folder, recipe):
    model = recipe.make().eval().requires_grad_(False)
    example = dict(recipe.cast(model.calls()))
    methods = recipe.convert(model, example)
    program = _lower(folder, recipe, model, methods, example, record=True)
    return Export(
        recipe=recipe, model=model, methods=methods, example=example, program=program, record=folder / "model.etrecord"
    )


def _lower(folder, recipe, model, methods, example, *, record):
    pairs = {name: (module, example[name]) for name, module in copy.deepcopy(methods).items()}
    xnnpack = recipe.xnnpack
    if fault := recipe.real_fault:
        pairs = {name: (fault.mistake(module, inputs), inputs) for name, (module, inputs) in pairs.items()}
        xnnpack = oracle.without(fault.lacking) if fault.lacking else xnnpack
    return oracle.export(folder, pairs, xnnpack=xnnpack, record=record, **model.export_options()).buffer


def _session(export, calls):
    calls = export.recipe.cast(calls)
    return Session(calls=calls, expected=rule.expect(export.methods, calls, quantized=export.recipe.quantized))


def _unusual(calls):
    """Each first input is all ones, as runners give by default, or zeros, or much smaller or larger."""
    change = random.choice([torch.ones_like, torch.zeros_like, lambda x: x / 1000, lambda x: x * 20])
    return [(name, (change(x) if x.is_floating_point() else x, *rest)) for name, (x, *rest) in calls]


def _export_faults(export):
    plants = [
        *random.sample(program_faults.WEIGHT_FAULTS, 2),
        program_faults.wrong_kernel,
        random.choice([program_faults.overlapping_plan, program_faults.other_argument]),
        *program_faults.QUANTIZATION_FAULTS,
        program_faults.state_not_written,
        session_faults.state_not_carried,
    ]
    if next(iter(export.example.values()))[0].dim() == 4 or random.random() < 0.2:
        plants.append(session_faults.other_layout)
    trials = [trial for plant in plants if (trial := plant(export))]
    if len(export.methods) > 1:
        trials += [_never_run(trial) for trial in trials if trial.program]
    for change in _changes(export):
        program = _changed_program(export, change)
        trials += [Trial(fault=change.kind, cause="export", layer=change.layer, program=program)] * 2
    return trials


def _never_run(trial):
    return replace(trial, fault="a method never ran", cause=None, layer=None, traces_one_method=True)


def _changes(export):
    """Each costs an export, so all are made only where exports are quickest."""
    changes = [] if export.recipe.quantized else export.model.changes()
    if export.recipe.format == "float32" and not export.recipe.xnnpack:
        return changes
    return random.sample(changes, min(len(changes), 1))


def _changed_program(export, change):
    model = copy.deepcopy(export.model)
    setattr(model.get_submodule(change.owner), change.attribute, change.value)
    methods = export.recipe.convert(model, export.example)
    with tempfile.TemporaryDirectory() as folder:
        return _lower(Path(folder), export.recipe, model, methods, export.example, record=False)


def _output_faults(folder, sessions):
    session = max(sessions, key=lambda session: len(session.calls))
    try:
        outputs = device.run(folder, session.calls, trace=None)
    except device.DidNotRun:
        return []  # The healthy sessions report it.
    special = [trial for plant in session_faults.OUTPUT_FAULTS if (trial := plant(outputs))]
    trials = [session_faults.spoiled_output(outputs) for _ in range(2)] + random.sample(special, min(len(special), 1))
    trials += filter(None, (session_faults.small_part(outputs) for _ in range(3)))
    return [(trial, session) for trial in trials]


def _evidence(export, trial):
    if export.recipe.format in ("float16", "bfloat16") or trial.restarts:  # Logging these corrupts the trace.
        return "saved outputs"
    needs_saved = trial.cause == "application"
    kinds = [kind for kind in EVIDENCE if "saved" in kind or not needs_saved]
    return random.choices(kinds, [EVIDENCE[kind] for kind in kinds])[0]


def _capture(folder, export, trial, session):
    """Run one trial, leave its files in `folder`, and describe it."""
    evidence, has_program = _evidence(export, trial), random.random() < WITH_PROGRAM
    case = {
        "folder": f"{folder.parent.name}/{folder.name}",
        "format": export.recipe.format,
        "backend": "xnnpack" if export.recipe.xnnpack else "portable",
        "has_integers": any(not output.eager.is_floating_point() for output in session.expected),
        "evidence": evidence,
        "has_program": has_program,
        "fault": trial.fault,
        "cause": trial.cause,
        "layer": trial.layer,
    }
    folder.mkdir()
    os.link(export.record, folder / "model.etrecord")
    (folder / "model.pte").write_bytes(trial.device_program or trial.program or export.program)
    try:
        outputs = _run(folder, trial, session.calls, tensors=evidence != "saved outputs")
    except device.DidNotRun as error:
        return case | {"label": "did not run", "reason": str(error)}
    label, calls = rule.label(outputs, session.expected), session.calls
    if trial.traces_one_method:
        calls = [call for call in calls if call[0] == calls[0][0]]
        outputs = _run(folder, trial, calls, tensors=evidence != "saved outputs")
    if evidence == "outputs in the trace":
        traces.keep_outputs_only(folder)
    if "saved" in evidence:
        outputs = tree_map_only(torch.Tensor, random.choices(_SAVING, [8, 1, 1])[0], outputs)
    device.save_calls(folder, calls, outputs if "saved" in evidence else None)
    (folder / "model.pte").write_bytes(trial.program or export.program)
    if not has_program:
        (folder / "model.pte").unlink()
    return case | {"label": label}


def _as_float32(tensor):
    return tensor.float() if tensor.is_floating_point() else tensor


# An application saves an output as it is, or flat, or as float32.
_SAVING = [torch.clone, torch.flatten, _as_float32]


def _run(folder, trial, calls, *, tensors):
    outputs = device.run(folder, trial.feed(calls) if trial.feed else calls, debug_bytes=DEBUG_BYTES if tensors else 0)
    if trial.restarts:
        return [device.run(folder, [call], trace=None)[0] for call in calls]
    if not trial.spoil:
        return outputs
    spoiled = tree_map_only(torch.Tensor, torch.clone, outputs)
    trial.spoil(spoiled)
    if tensors and trial.spoils_trace:
        traces.rewrite_outputs(folder, outputs, spoiled)
    return spoiled
