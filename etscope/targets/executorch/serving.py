"""The worker process itself. It imports ExecuTorch once, and on Linux gives each job a forked copy of itself."""

import json
import os
import select
import signal
import sys
import traceback
from typing import NoReturn

from etscope.files.atomic import PathLike
from etscope.targets.executorch.worker import Order

_STDIN, _STDOUT, _STDERR = 0, 1, 2


def serve() -> NoReturn:
    """Print why ExecuTorch cannot be imported, or "" if it can. Then answer each order with its exit status."""
    answers = os.fdopen(os.dup(_STDOUT), "w")
    os.dup2(_STDERR, _STDOUT)  # Whatever a library prints is no answer.
    try:
        import etscope.targets.executorch.performing  # noqa: F401
    except Exception as error:
        print(json.dumps(str(error) or repr(error)), file=answers, flush=True)
        os._exit(1)
    print(json.dumps(""), file=answers, flush=True)
    for line in sys.stdin.buffer:
        order = Order(**json.loads(line))
        # Elsewhere a fork is not safe, so a crash ends the worker, and the next job starts another.
        status = _in_a_fork(order) if sys.platform == "linux" else _perform(order)
        print(status, file=answers, flush=True)
    os._exit(0)


def _in_a_fork(order: Order) -> int:
    ended, held_by_child = os.pipe()
    child = os.fork()
    if child == 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash must leave no file in the user's folder.
        os._exit(_perform(order))
    os.close(held_by_child)
    # The caller sends nothing during a job, so this is the end of the input: it has given up, or died.
    if _STDIN in select.select([ended, _STDIN], [], [])[0]:
        os.kill(child, signal.SIGKILL)
    os.close(ended)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _perform(order: Order) -> int:
    from etscope.targets.executorch.performing import perform

    try:
        _print_to(order.log)
        perform(order)
    except BaseException:
        traceback.print_exc()
        return 1
    finally:
        _print_to(os.devnull)  # Windows cannot remove the log while it is open.
    return 0


def _print_to(path: PathLike) -> None:
    sys.stdout.flush()
    with open(path, "ab") as file:
        os.dup2(file.fileno(), _STDOUT)
        os.dup2(file.fileno(), _STDERR)
