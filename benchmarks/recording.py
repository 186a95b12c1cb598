"""What `profile -- COMMAND` adds to a command: `FOLDER COMMAND ...`. With no arguments, the search for a failing layer.

FOLDER is where the command writes its programs.
"""

import hashlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_TIMED = "--timed"


def timed(report, command):
    """This runs in place of the command, so that its own time and memory are seen inside etscope too."""
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    Path(report).write_text(json.dumps([time.perf_counter() - start, peak]))


def digests(folder):
    return sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in Path(folder).rglob("*.pte"))


def recording(folder, command):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report")
        wrapped = [sys.executable, __file__, _TIMED, str(report), *command]
        subprocess.run(wrapped, check=True)
        (seconds, peak), programs = json.loads(report.read_text()), digests(folder)
        capture = f"{folder}-capture"
        profile = [sys.executable, "-m", "etscope", "profile", "-o", capture, "--runs", "3", "--warmup", "1"]
        subprocess.run([*profile, "--", *wrapped], check=True)
        watched_seconds, watched_peak = json.loads(report.read_text())
    print(
        f"alone: {seconds:.0f} s, {peak:.0f} MB; watched: {watched_seconds / seconds:.2f}x, {watched_peak / peak:.2f}x"
    )
    print("identical programs:", programs == digests(folder) == digests(capture) != [])


def search():
    import torch

    from etscope.extensions.extensions import NO_EXTENSIONS
    from etscope.lowering.expectations import example_calls, expect
    from etscope.lowering.export import Export
    from etscope.lowering.recipes import DefaultRecipe
    from etscope.targets.choosing import Place, target_at
    from etscope.workflows.checking import Checker, ExportFault
    from etscope.workflows.diagnosis import diagnose

    class Bins(torch.nn.Module):
        def forward(self, x):
            return x + torch.bucketize(x, torch.linspace(-1, 1, 7))

    def exported(guilty):
        blocks = [torch.nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(12)]
        if guilty is not None:
            blocks[guilty].activation = Bins()
        return {"forward": torch.export.export(torch.nn.Sequential(*blocks).eval(), (torch.randn(1, 32, 256),))}

    DefaultRecipe()({"forward": torch.export.export(torch.nn.Linear(2, 2), (torch.ones(2),))})  # The imports.
    sound, start = exported(None), time.perf_counter()
    DefaultRecipe()(sound)
    once = time.perf_counter() - start
    for guilty in (0, 5, 11):
        programs = exported(guilty)
        export = Export(programs, expect(programs, programs, example_calls(programs)))
        with tempfile.TemporaryDirectory() as scratch:
            fault = ExportFault.of_lowering(export.lower(Path(scratch)).failure)
            checker, start = (
                Checker(target_at(Place(runtime="executorch")), NO_EXTENSIONS, Path(scratch)),
                time.perf_counter(),
            )
            found = diagnose(export, checker, fault)
        ratio = (time.perf_counter() - start) / once
        print(f"block {guilty}: {found.layers}; {len(found.remedies)} remedies; {ratio:.1f} lowerings of {once:.0f} s")


if __name__ == "__main__":
    if sys.argv[1:2] == [_TIMED]:
        timed(sys.argv[2], sys.argv[3:])
    elif sys.argv[1:]:
        recording(sys.argv[1], sys.argv[2:])
    else:
        search()
