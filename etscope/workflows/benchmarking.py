"""Compare settings of runtime, backends and options, each in fresh processes that take turns."""

import copy
import itertools
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats

from etscope.capture import manifest
from etscope.capture.calls import FILE_NAME, SavedCall, write_calls
from etscope.errors import ExecutionError, UsageError
from etscope.export.lowering import export_methods, find_lowering
from etscope.extensions import registry
from etscope.extensions.backend_rules import check_options
from etscope.files import atomic
from etscope.support import progress
from etscope.support.frames import FLAG, REAL, TEXT, make_table, with_notes
from etscope.targets import machine
from etscope.targets.session import RunSettings
from etscope.workflows.factory import load_model
from etscope.workflows.profiling import split_options, write_model
from etscope.workflows.running import as_data, capture_folder

_EXACT_DB, _LOWBIT_DB = 60.0, 15.0


@dataclass
class Setting:
    runtime: str
    backends: list[str]
    options: dict[str, dict[str, Any]]

    @property
    def label(self) -> str:
        options = [
            f"{name}={value}"
            for values in self.options.values()
            for name, value in values.items()
            if name != "allow_compile"
        ]
        return " ".join([self.runtime, "+".join(self.backends) or "none", *options])


def sweep(
    runtimes: Sequence[str], backends: Sequence[str], options: Mapping[tuple[str, str], Sequence[Any]]
) -> list[Setting]:
    """Every combination that can run. An option applies only where its backend does."""
    settings = []
    for runtime in runtimes or ["executorch" if list(backends) == ["xnnpack"] else "reference"]:
        RunSettings(runtime)
        default = (
            "xnnpack" if runtime == "executorch" else "+".join(dict.fromkeys(name for name, _ in options)) or "none"
        )
        for choice in backends or [default]:
            names = [name for name in choice.split("+") if name != "none"]
            if len(runtimes) > 1 and names and (runtime == "executorch") != (names == ["xnnpack"]):
                continue
            keys = [key for key in options if key[0] in names]
            for values in itertools.product(*(options[key] for key in keys)):
                chosen: dict[str, dict[str, Any]] = {}
                for (backend, name), value in zip(keys, values, strict=True):
                    chosen.setdefault(backend, {})[name] = value
                if chosen.get("fused", {}).get("fuser") == "inductor":  # Asking for it is leave to compile.
                    chosen["fused"].setdefault("allow_compile", True)
                settings.append(Setting(runtime, names, chosen))
    if unused := {name for name, _ in options} - {name for setting in settings for name in setting.backends}:
        raise UsageError(
            "--backend", f"options were given for {min(unused)}, which no setting uses", "Add it to --backend."
        )
    for setting in settings:
        for name, given in setting.options.items():
            lowering = find_lowering(name)
            check_options(
                name, {**lowering.options, **getattr(registry.find("execution", lowering.id), "options", {})}, given
            )
    return settings


def run_bench(
    factory: str,
    settings: Sequence[Setting],
    folder: str,
    *,
    processes: int,
    runs: int,
    warmup: int,
    min_snr_db: float | None,
) -> pd.DataFrame:
    model, inputs = load_model(factory)
    exported = export_methods(model, inputs, None, None)
    results: list[list[dict[str, Any]]] = [[] for _ in settings]
    with tempfile.TemporaryDirectory() as scratch:
        calls = _eager_calls(model if isinstance(model, Mapping) else {"forward": model}, exported)
        write_calls(Path(scratch, FILE_NAME), calls)
        folders, running = [Path(scratch, str(number)) for number in range(len(settings))], []
        for setting, own in zip(progress.track(settings, "Exporting"), folders, strict=True):
            own.mkdir()
            compiling, at_run = (
                split_options(setting.backends, setting.options) if setting.runtime == "reference" else ({}, {})
            )
            write_model(own, exported, setting.runtime, setting.backends, compiling)
            running.append(RunSettings(setting.runtime, runs, warmup, backend_options=at_run))
        for turn, number in progress.track(
            list(itertools.product(range(processes), range(len(settings)))), "Measuring"
        ):
            job = {
                "folder": str(folders[number]),
                "calls": str(Path(scratch, FILE_NAME)),
                "trace": f"trace{turn or ''}.etdp",
                "settings": asdict(running[number]),
            }
            results[number].append(_in_fresh_process(job, settings[number]))
        rows = []
        for setting, own, measured in zip(settings, folders, results, strict=True):
            target = Path(folder, re.sub(r"[^\w+=.]+", "-", setting.label))
            _keep(
                own,
                target,
                setting,
                measured[0]["backend_options"],
                [str(call.method) for call in calls] * runs,
                warmup,
            )
            rows.append(_row(setting, measured, min_snr_db) | {"capture": str(target)})
    timing = {
        name: REAL for kind in ("first", "steady", "traced") for name in (f"{kind}_time", f"{kind}_low", f"{kind}_high")
    }
    columns = {
        "setting": TEXT,
        "load_time": REAL,
        **timing,
        "unit": TEXT,
        "snr_db": REAL,
        "matches": FLAG,
        "capture": TEXT,
    }
    notes = [
        f"Times are means of the median in each process ({processes} a setting), with 95% intervals, "
        "and include copying inputs and outputs. snr_db is against eager PyTorch."
    ]
    notes += ["The reference runtime times torch kernels on this computer, not a device."] * any(
        each.runtime == "reference" for each in settings
    )
    return with_notes(
        make_table(rows, columns), notes, verdict="match" if all(row["matches"] for row in rows) else "mismatch"
    )


def _eager_calls(models: Mapping[str, Any], exported: Mapping[str, Any]) -> list[SavedCall]:
    calls = []
    for name, program in exported.items():
        args, kwargs = copy.deepcopy(program.example_inputs)
        module = models[name] if isinstance(models[name], torch.nn.Module) else program.module()
        with torch.no_grad():
            calls.append(
                SavedCall(name, as_data(program.example_inputs), as_data(copy.deepcopy(module)(*args, **kwargs)))
            )
    return calls


def _in_fresh_process(job: dict[str, Any], setting: Setting) -> dict[str, Any]:
    done = subprocess.run(
        [sys.executable, "-m", "etscope.workflows.bench_process", json.dumps(job)], capture_output=True, text=True
    )
    if done.returncode:
        reason = (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
        raise ExecutionError(
            setting.label, f"its process failed: {reason}", "Try this setting alone with `etscope profile`."
        )
    result = json.loads(done.stdout.splitlines()[-1])
    if "error" in result:
        raise ExecutionError(setting.label, *result["error"][1:])
    return result


def _keep(
    source: Path, target: Path, setting: Setting, at_run: dict[str, Any], run_methods: list[str], warmup: int
) -> None:
    in_force = {name: dict(at_run.get(name, {})) for name in setting.backends}
    for name in setting.backends if setting.runtime == "reference" else ():
        in_force[name] |= {
            key: setting.options.get(name, {}).get(key, option.default)
            for key, option in find_lowering(name).options.items()
        }
    options = {"backends": setting.backends, "backend_options": in_force, "warmup": warmup + 1, "tensors": "off"}
    facts = manifest.Manifest(
        setting.runtime, machine.cpu_name(), machine.versions(setting.runtime), options, run_methods
    )
    with capture_folder(target) as staging:
        atomic.write(staging / manifest.FILE_NAME, facts.to_json())
        for file in source.iterdir():
            shutil.move(file, staging / file.name)


def _row(setting: Setting, measured: list[dict[str, Any]], min_snr_db: float | None) -> dict[str, Any]:
    snr = min((each["snr_db"] for each in measured if each["snr_db"] is not None), default=None)
    needed = min_snr_db if min_snr_db is not None else _LOWBIT_DB if "lowbit" in setting.backends else _EXACT_DB
    row = {
        "setting": setting.label,
        "load_time": np.mean([each["load"] for each in measured]),
        "unit": "ms",
        "snr_db": snr,
        "matches": snr is not None and snr >= needed,
    }
    for kind in ("first", "steady", "traced"):
        times = np.array([each[kind] for each in measured])
        # On a log scale, so that an interval never reaches below zero.
        reach = np.exp(stats.t.ppf(0.975, len(times) - 1) * stats.sem(np.log(times))) if len(times) > 1 else np.nan
        row |= {f"{kind}_time": times.mean(), f"{kind}_low": times.mean() / reach, f"{kind}_high": times.mean() * reach}
    return row
