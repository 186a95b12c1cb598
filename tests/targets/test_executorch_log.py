"""Logs as ExecuTorch's runtime writes them outside Python. `tests.workflows.test_failures` has fresh ones."""

from etscope.program.reader import read_program
from etscope.targets.executorch.log import read_failure
from tests.stored import stored


def failure(*lines, status="Execution failed"):
    return read_failure("\n".join(lines), read_program(stored("conv_xnnpack") / "model.pte").methods["forward"], status)


def test_a_runners_log_gives_the_instruction_and_only_the_reason():
    found = failure(
        "I 00:00:00.000312 executorch:executor_runner.cpp:167] Method loaded.",
        "E 00:00:00.000420 executorch:XNNExecutor.cpp:106] Internal Error: Propagating input shapes failed",
        "E 00:00:00.000431 executorch:method.cpp:1528] CALL_DELEGATE execute failed at instruction 12: 0x1",
        "F 00:00:00.000440 executorch:executor_runner.cpp:301] In function main(), assert failed",
    )
    assert (found.instruction, found.reason) == (12, "Internal Error: Propagating input shapes failed")


def test_a_missing_backend():
    found = failure("E 00:00:00.000420 executorch:method.cpp:85] Backend QnnBackend is not registered.")
    assert (found.missing_backends, found.instruction) == (["QnnBackend"], None)


def test_a_build_that_logs_nothing_still_has_its_error_code():
    assert failure(status="Failed to load method forward, error: 0x:21").reason.endswith("(out of memory)")
