"""Read why ExecuTorch's runtime failed from its log, wherever it ran. Nothing here imports it."""

import re
from dataclasses import replace

from etscope.program.failures import Failure, RunError, instructions_that_call, run_error
from etscope.program.model import Method, Tensor
from etscope.support.caller import for_caller, hint

RUNTIME = "ExecuTorch's runtime"

# Python's wheel writes `[method.cpp:85] text`, and a runner `E 00:00:00.001 executorch:method.cpp:85] text`.
_PREFIX = re.compile(r"^.*?\.(?:cpp|cc|c|h|mm):\d+\] ?")
_CHATTER = re.compile(r"^[DI] \d\d:\d\d|cpuinfo|Resetting threadpool|arg \d+ with type id")
_FAILED_INSTRUCTION = re.compile(
    r"(?:KernelCall failed at instruction \d+:|CALL_DELEGATE execute failed at instruction )(\d{1,9})"
)
_MISSING_OPERATOR = re.compile(r"Missing operator: \[\d+\] (\S+)")
_MISSING_BACKEND = re.compile(r"Backend (\S+) is not (?:registered|available)")
_FAILED_BACKEND = re.compile(r"Init failed for backend (\S+):")
_ERROR_CODE = re.compile(r"0x:?([0-9a-f]{1,8})\b")
_MEANING_OF_CODE = {
    0x01: "an internal error",
    0x02: "an invalid state",
    0x10: "not supported",
    0x11: "not implemented",
    0x12: "an invalid argument",
    0x13: "an invalid type",
    0x20: "not found",
    0x21: "out of memory",
    0x22: "access failed",
    0x23: "an invalid program",
    0x24: "invalid external data",
    0x25: "out of resources",
    0x30: "made for another version of the delegate",
    0x31: "the delegate is out of memory",
}
_REASON_LINES = 3  # A check logs its condition, and then so does each of its callers.


def failure_in_log(log: str, program_name: str, method: Method | None, status: str) -> RunError:
    """Return the error for a load or a call that failed.

    Args:
        log: What the runtime wrote during it.
        program_name: The subject of the error.
        method: The method that was being loaded or run; None for the program as a whole.
        status: What the caller was told, which is the reason if the log has none.
    """
    failure = read_failure(log, method, status)
    return run_error(program_name, method, failure, _remedy(failure, method))


def read_failure(log: str, method: Method | None, status: str) -> Failure:
    failure = Failure(runtime=RUNTIME, method=method.name if method else None)
    lines = _messages(log)
    for position, line in enumerate(lines):
        if match := _FAILED_INSTRUCTION.search(line):
            return replace(failure, instruction=int(match[1]), reason=_reason(lines[:position], line))
    return replace(
        failure,
        instruction=_call_that_did_not_load(log, method),
        reason=_reason(lines, status),
        missing_backends=list(dict.fromkeys(_MISSING_BACKEND.findall(log))),
        missing_operators=list(dict.fromkeys(_MISSING_OPERATOR.findall(log))),
    )


def last_words(log: str) -> str:
    return _reason(_messages(log), "")


def _messages(log: str) -> list[str]:
    lines = [_PREFIX.sub("", line).strip(": \t") for line in log.splitlines() if not _CHATTER.search(line)]
    return [line for line in lines if line]


def _reason(lines: list[str], status: str) -> str:
    if lines:
        return "; ".join(line.rstrip(".") for line in list(dict.fromkeys(lines))[-_REASON_LINES:])
    code = _ERROR_CODE.search(status)
    meaning = _MEANING_OF_CODE.get(int(code[1], 16)) if code else None
    return f"{status} ({meaning})" if meaning else status


def _call_that_did_not_load(log: str, method: Method | None) -> int | None:
    """The log names only the backend, so the call is known only if the method has just one to that backend."""
    backend = _FAILED_BACKEND.search(log)
    calls = instructions_that_call(method, backend[1]) if method and backend else []
    return calls[0] if len(calls) == 1 else None


def _remedy(failure: Failure, method: Method | None) -> str:
    if failure.missing_backends:
        return "Run it on a build of ExecuTorch that has the backend, or export it without."
    if failure.missing_operators:
        advice = " Load kernels of your own with {extensions} MODULE; for a device, link them into a {runner}."
        own_kernels = for_caller(command=hint(advice), python="")
        return f"Rewrite those layers with other ops, delegate them, or use a build that has the kernels.{own_kernels}"
    if method is None or failure.instruction is None:
        return "Check that this ExecuTorch is no older than the one that exported the program, or export it again."
    if _FAILED_BACKEND.search(failure.reason):
        return "The delegate refuses one of those layers: `etscope profile` on the export finds which, and a remedy."
    if re.search(r"dim.order", failure.reason):
        return _layout_remedy(method)
    elsewhere = hint(" With {runtime=reference}, it runs on torch's kernels.")
    return f"Check the inputs; if they are right, ExecuTorch cannot run that layer as written, so change it.{elsewhere}"


def _layout_remedy(method: Method) -> str:
    for position, index in enumerate(method.inputs):
        value = method.values[index]
        if isinstance(value, Tensor) and not value.is_contiguous:
            return (
                f"Input {position} was exported with its dimensions in the order {list(value.dim_order)}, which many "
                "kernels refuse: export with `.contiguous()` inputs, and pass them so."
            )
    return "Many kernels take only contiguous tensors: call `.contiguous()` before that layer, or on its weights."
