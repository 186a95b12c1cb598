"""ExecuTorch's own runtime as the device, and the files that an application would save."""

import os
import pickle
import sys
import traceback

import numpy as np
import torch

from tests import oracle


class DidNotRun(Exception):
    """The runtime refused the program, or aborted."""


def run(folder, calls, *, debug_bytes=0, trace="trace.etdp"):
    """`oracle.run` in a fork, which an abort of the runtime ends alone. Its log goes to `runtime.log`."""
    log, answer = folder / "runtime.log", folder / "outputs.pickle"
    child = os.fork()
    if not child:
        try:
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stderr.fileno())
            answer.write_bytes(pickle.dumps(oracle.run(folder, calls, debug_bytes=debug_bytes, trace=trace)))
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    if not answer.exists():
        raise DidNotRun(log.read_text(errors="replace").strip().rpartition("\n")[2])
    outputs = pickle.loads(answer.read_bytes())
    answer.unlink()
    log.unlink()
    if debug_bytes:
        _make_sparse(folder / "debug.bin")
    return [[torch.as_tensor(value) for value in call] for call in outputs]


def save_calls(folder, calls, outputs=None):
    """Write `calls.npz`, with the inputs alone if there are no `outputs`."""
    arrays = {}
    for number, (method, inputs) in enumerate(calls):
        for side, values in (("in", inputs), ("out", outputs[number] if outputs else [])):
            arrays |= {f"{number}/{method}/{side}{index}": _array(value) for index, value in enumerate(values)}
    np.savez(folder / "calls.npz", **arrays)


def _array(value):
    tensor = torch.as_tensor(value).detach()
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def _make_sparse(path):
    """The runtime writes its whole debug buffer; the unused end need take no disk."""
    data = np.fromfile(path, np.uint8)
    used = data.size - np.argmax(data[::-1] != 0)
    os.truncate(path, used)
    os.truncate(path, data.size)
