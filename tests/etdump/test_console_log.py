import base64

import pytest

from etscope import Inspector

pytestmark = pytest.mark.torch


def wrapped(line, prefix):
    return "\n".join(prefix + line[at : at + 200] for at in range(0, len(line), 200))


@pytest.mark.parametrize(
    "logger, encoding",
    [
        (lambda line: line, "utf-8"),
        (lambda line: line + "\r", "utf-16"),
        (lambda line: f"\x1b[32m{line[:30]}\x1b[0m{line[30:]}\r", "utf-8"),
        (lambda line: f"[12:00:01.5] uart0: {line}", "utf-8"),
        (lambda line: wrapped(line, ""), "utf-8"),
        (lambda line: wrapped(line, "[12:00:01.5] uart0: "), "utf-8"),
    ],
)
def test_an_arm_console_log(real, tmp_path, logger, encoding):
    folder = real("chain").folder
    files = {
        "debug_buffer": (folder / "debug.bin").read_bytes()[:20000],
        "etdump": (folder / "trace.etdp").read_bytes(),
    }
    lines = ["I [executorch:arm_executor_runner.cpp:1171] [base64] buffer size: 9", "#[RUN THIS]"]
    lines += [f'echo "{base64.b64encode(data).decode()}" | base64 -d >{name}.bin' for name, data in files.items()]
    (tmp_path / "uart.log").write_bytes("\n".join(map(logger, [*lines, "#[END]"])).encode(encoding))
    logged, direct = Inspector.open(tmp_path / "uart.log"), Inspector.open(folder, ticks="cycles")
    assert logged.table("run")[["total_time", "unit"]].equals(direct.table("run")[["total_time", "unit"]])
    assert (logged.tensors()["value"].iloc[-1].numpy() == real("chain").outputs[0][0].numpy()).all()
