"""Measure one setting in a fresh process: the target's own, or else one that takes and gives JSON."""

import json
import math
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from etscope.accuracy.measure import compare
from etscope.capture.calls import SavedCall, read_calls
from etscope.capture.device import Device
from etscope.errors import EtscopeError, ExecutionError
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.blob import open_blob
from etscope.program.failures import Failure, RunError, run_error
from etscope.program.model import Program
from etscope.program.reader import read_program
from etscope.program.state import is_stateful
from etscope.runtime.signature import flatten
from etscope.support.caller import running_command
from etscope.targets.arranging import fitted
from etscope.targets.capturing import Step, calls_of_run
from etscope.targets.choosing import Place, target_at
from etscope.targets.job import Call, Instance, Job, Outcome, Tracing
from etscope.targets.machine import Machine
from etscope.workflows.factory import import_extensions


@dataclass(frozen=True, kw_only=True)
class Order:
    place: Place
    program: str
    calls: str  # An .npz file with the inputs, and eager PyTorch's outputs.
    scratch: str
    imports: list[str]
    backend_options: dict[str, Any]
    runs: int
    warmup: int
    flags: list[str] | None  # Those that its messages may name.


@dataclass(frozen=True, kw_only=True)
class Measured:
    """Times are in milliseconds."""

    load: float
    first: float
    steady: float
    traced: float
    snr_db: float | None
    trace: str  # Its path.
    backend_options: dict[str, Any]
    machine: Machine


def measure_in_fresh_process(order: Order, subject: str) -> Measured:
    if target_at(order.place).is_own_process:
        try:
            return _measure(order, NO_EXTENSIONS)
        except RunError as error:
            raise _renamed(subject, order, error.failure, error.remedy) from error
    command = [sys.executable, "-m", __name__, json.dumps(asdict(order))]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        failure = Failure(runtime="its process", reason=reason)
        raise run_error(subject, None, failure, "Try this setting alone with `etscope profile`.")
    answer = json.loads(done.stdout.splitlines()[-1])
    if "failure" in answer:
        raise _renamed(subject, order, Failure(**answer["failure"]), answer["remedy"])
    if "error" in answer:
        raise ExecutionError(subject, answer["error"], answer["remedy"])
    machine = Machine(**answer["machine"] | {"device": Device(**answer["machine"]["device"])})
    return Measured(**answer | {"machine": machine})


def _renamed(subject: str, order: Order, failure: Failure, remedy: str) -> RunError:
    return run_error(subject, read_program(order.program).methods.get(failure.method or ""), failure, remedy)


def _measure(order: Order, extensions: Extensions) -> Measured:
    blob = open_blob(order.program)
    program = read_program(blob)
    saved = list(read_calls(order.calls).values())
    steps = [_step(program, call) for call in saved]
    plain = Instance(program=blob, backend_options=order.backend_options)
    traced = replace(plain, tracing=Tracing.TIMES)

    # Traced and untraced runs take turns, so that changes in the machine's speed reach both alike.
    first = calls_of_run(plain, steps, keeps_outputs=True)
    unkept = 1 + order.warmup
    plain_runs = [calls_of_run(plain, steps) for _ in range(unkept + order.runs)]
    traced_runs = [calls_of_run(traced, steps, is_warmup=turn < unkept) for turn in range(unkept + order.runs)]
    # Specialised code must agree too; a stateful model has moved on.
    last = [] if is_stateful(program) else calls_of_run(plain, steps, keeps_outputs=True)
    turns = [call for pair in zip(plain_runs, traced_runs, strict=True) for run in pair for call in run]
    job = Job(calls=[*first, *turns, *last], extensions=extensions)
    outcome = target_at(order.place).run(job, Path(order.scratch))

    trace = outcome.instances[traced].trace
    assert trace is not None and trace.stamp is not None
    return Measured(
        load=outcome.instances[plain].load_seconds * 1e3 or math.nan,
        first=_milliseconds(outcome, first),
        steady=statistics.median(_milliseconds(outcome, run) for run in plain_runs[unkept:]),
        traced=statistics.median(_milliseconds(outcome, run) for run in traced_runs[unkept:]),
        snr_db=min([*_agreement(outcome, first, saved), *_agreement(outcome, last, saved)], default=None),
        trace=trace.stamp.path,
        backend_options=dict(outcome.instances[plain].backend_options),
        machine=outcome.machine,
    )


def _step(program: Program, call: SavedCall) -> Step:
    method = program.methods[str(call.method)]
    return Step(method.name, fitted(method, method.inputs, call.inputs, program.name))


def _milliseconds(outcome: Outcome, run: list[Call]) -> float:
    return sum(outcome.calls[call].seconds for call in run) * 1e3


def _agreement(outcome: Outcome, run: list[Call], eager: list[SavedCall]) -> list[float]:
    """Paired from the end, since a program returns the inputs that it changed before the model's own outputs."""
    levels: list[float] = []
    for call, saved in zip(run, eager, strict=False):
        made = [each for each in flatten(outcome.calls[call].outputs) if each is not None]
        levels += (found.score_db for found in map(compare, reversed(made), reversed(flatten(saved.outputs))))
    return levels


if __name__ == "__main__":
    try:
        _fields = json.loads(sys.argv[1])
        _order = Order(**_fields | {"place": Place(**_fields["place"])})
        with running_command(_order.flags):
            print(json.dumps(asdict(_measure(_order, import_extensions(_order.imports)))))
    except RunError as error:
        print(json.dumps({"failure": asdict(error.failure), "remedy": error.remedy}))
    except EtscopeError as error:
        print(json.dumps({"error": error.cause, "remedy": error.remedy}))
