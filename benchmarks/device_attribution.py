"""How many of a delegate's events get their true layer: `python -m benchmarks.device_attribution FOLDER...`.

It scores every capture in or under the folders that has a `truth.json`, with and without the program. That file lists
the delegate's events: `event` (its name), `module`, `role`, and where names repeat `instruction`
and `method`. Only the role `compute` is scored. The exit status is 1 if a capture misses the target.
"""

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from etscope import Inspector
from etscope.errors import MismatchError

TARGET_SHARE = 0.95  # Of the compute events, with none wrong.


@dataclass
class Score:
    right: int = 0
    unlinked: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)

    @property
    def total(self):
        return self.right + len(self.unlinked) + len(self.wrong)

    @property
    def meets_target(self):
        return not self.wrong and self.right >= TARGET_SHARE * self.total


def bare(name):
    """Without spaces, and without the number and unit that QNN adds to a node's name."""
    return re.sub(r"[: ]OpId_.*| ", "", name)


def rows_of(event, kernels):
    """The rows of `inspect --by event` that an entry of the truth describes."""
    rows = kernels[kernels["name"].map(bare) == bare(event["event"])]
    for column in ("instruction", "method"):
        if column in event:
            rows = rows[rows[column] == event[column]]
    return rows


def score(inspector, truth):
    kernels = inspector.table().query("kind == 'kernel'")
    result = Score()
    for event in truth:
        if event["role"] != "compute":
            continue
        modules = set(rows_of(event, kernels)["module"].dropna())
        if not modules:
            result.unlinked.append(event["event"])
        elif modules == {event["module"]}:
            result.right += 1
        else:
            result.wrong.append(f"{event['event']} is {event['module']!r}, not {sorted(modules)}")
    return result


def report(folder, truth, *, with_program):
    """Print one line, and one for each miss. Returns whether the target is met."""
    label = f"{folder.name}, {'program and record' if with_program else 'record alone'}"
    program = folder / "model.pte" if with_program else None
    try:
        inspector = Inspector.open(folder / "trace.etdp", etrecord=folder / "model.etrecord", pte=program)
        result = score(inspector, truth)
    except MismatchError as error:
        print(f"{label}: refused: {error}")
        return False
    counts = f"{len(result.unlinked)} with no layer, {len(result.wrong)} wrong"
    print(f"{label}: {result.right} of {result.total} compute events right, {counts}")
    for line in [*result.wrong, *(f"{name} has no layer" for name in result.unlinked)]:
        print(f"    {line}")
    return result.meets_target


def main(folders):
    met = []
    for path in sorted(path for folder in folders for path in Path(folder).rglob("truth.json")):
        if truth := json.loads(path.read_text()):
            if (path.parent / "model.pte").exists():
                met.append(report(path.parent, truth, with_program=True))
            met.append(report(path.parent, truth, with_program=False))
    if not met:
        sys.exit("No capture there has a truth.json with events.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
