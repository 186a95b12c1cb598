"""Other devices' traces, constructed as each backend's source writes them."""

import base64

import pytest

import etscope
from etscope import Inspector
from tests.constructed import delegated, one_delegate_call, own, record_of_backend, serialized

pytestmark = pytest.mark.torch


def opened(tmp_path, backend, handles_by_id, *runs, **options):
    record_of_backend(tmp_path, backend, handles_by_id)
    (tmp_path / "trace.etdp").write_bytes(serialized(*runs))
    inspector = Inspector.open(tmp_path, **options)
    table = inspector.table()
    assert table[table["clock"] == "cpu"]["self_time"].sum() == pytest.approx(
        inspector.table("method")["total_time"].item()
    )
    inspector.triage()
    etscope.visualization.write_report(inspector, tmp_path / "report.html")
    etscope.visualization.convert(inspector, "perfetto", tmp_path / "perfetto.json")
    return inspector, table.set_index("name")


def qnn_run(first=6000):
    values = {
        "Number of HVX threads used (count)": 4,
        "RPC (execute) time (us)": 1500,
        "Accelerator (execute) time (cycles)": first + 4000,
        "Input OpId_2 (cycles)": 100,
        "aten_linear_default:OpId_17 (cycles)": first,
        "aten_tanh_default:OpId_19 (cycles)": 900,
        "aten_linear_default_1:OpId_23 (cycles)": 2000,
        "Accelerator (execute) time (us)": 1200,
        "DDR traffic (bytes)": 4096,
    }
    return one_delegate_call([delegated(name, 0, value) for name, value in values.items()])


def test_qnn_keeps_cycles_microseconds_and_counters_apart(tmp_path):
    inspector, rows = opened(tmp_path, "QnnBackend", {}, qnn_run(), qnn_run())
    fields = ["module", "self_time", "unit", "share"]
    assert rows.loc["aten_linear_default_1:OpId_23 (cycles)", fields].tolist() == ["steps.1", 2000, "cycles", 0.2]
    assert rows[rows["unit"] == "cycles"]["self_time"].sum() == 10_000, "the total is not counted beside its nodes"
    assert rows.loc["RPC (execute) time (us)", ["self_time", "unit", "role"]].tolist() == [1.5, "ms", "total"]
    assert (
        rows.loc[["DDR traffic (bytes)", "Number of HVX threads used (count)"], "value"].tolist() == [4096, 4]
        and rows["self_time"].isna().sum() == 2
    )
    assert inspector.table("module").set_index("module").loc["steps", ["total_time", "unit"]].tolist() == [
        8000,
        "cycles",
    ]
    converted = Inspector.open(tmp_path, clock_hz=1e6).table().set_index("name")
    assert converted.loc["aten_tanh_default:OpId_19 (cycles)", ["self_time", "unit"]].tolist() == [0.9, "ms"]
    assert set(Inspector.open(tmp_path / "trace.etdp").table()["unit"]) == {"ms", "cycles", "bytes", "count"}
    result = etscope.diff(tmp_path, Inspector.open(serialized(qnn_run(6700)), etrecord=tmp_path / "model.etrecord"))
    assert (result.verdict, result.rows["module"][0]) == ("regression", "steps.0")


def test_vulkan_has_its_own_clock_and_columns(tmp_path):
    def shader(node, kernel, start, end):
        operator = (
            f'"operator": {{"name": "aten.linear.default", "delegate_node_id": {node}, "args": [{{"type": "TENSOR"}}]}}'
        )
        return delegated(
            f'{{{operator}, "kernel_name": "{kernel}", "operator_id": {node + 1}, "dispatch_id": {node}}}', start, end
        )

    gpu = 9 * 10**12
    spans = [delegated("ETVK_COPY_INPUTS", 2000, 102_000), delegated("ETVK_COMPUTE_GRAPH_EXECUTE", 200_000, 1_700_000)]
    run = one_delegate_call(
        [
            *spans,
            shader(0, "linear_texture3d", gpu, gpu + 300_000),
            shader(2, "linear_texture3d", gpu + 300_000, gpu + 1_200_000),
            delegated("ETVK_EXECUTE", 1500, 1_901_500),
        ]
    )
    _, rows = opened(tmp_path, "VulkanBackend", {0: [1], 2: [3]}, run, run)
    fields = ["module", "kernel_name", "dispatch_id", "clock", "self_time", "share", "attribution"]
    assert rows.loc["linear_texture3d #2", fields].tolist() == [
        "steps.1",
        "linear_texture3d",
        "2",
        "gpu",
        0.9,
        0.75,
        "exact",
    ]
    assert rows.loc[
        ["ETVK_EXECUTE", "ETVK_COMPUTE_GRAPH_EXECUTE", "DELEGATE_CALL"], "self_time"
    ].tolist() == pytest.approx([0.3, 1.5, 0.1])


def test_core_ml_ops_go_by_debug_symbol(tmp_path):
    events = [
        delegated("linear_1:linear", 5 * 10**12, 5 * 10**12 + 700_000, b'{"preferredComputeUnit":"ANE"}'),
        delegated("x_cast:cast", 10**12, 10**12 + 300_000),
    ]
    _, rows = opened(
        tmp_path, "CoreMLBackend", {"linear_1:linear": [3]}, one_delegate_call(events), one_delegate_call(events[::-1])
    )
    assert rows.loc["linear_1:linear", ["module", "compute_unit", "share", "calls"]].tolist() == [
        "steps.1",
        "ANE",
        0.7,
        2,
    ]
    assert rows.loc["x_cast:cast", ["op", "attribution"]].tolist() == ["cast", "none"]


def test_an_unknown_backend_goes_by_its_delegate_map(tmp_path):
    events = [
        delegated(7, 2000, 502_000),
        delegated("fused", 600_000, 1_600_000),
        delegated("all", 1500, 1_801_500),
        delegated("counted", 0, 99),
    ]
    _, rows = opened(tmp_path, "NewNpu", {7: [1], "fused": [3, 4]}, one_delegate_call(events))
    assert rows.loc[["7", "fused"], ["backend", "module", "fused", "self_time"]].values.tolist() == [
        ["NewNpu", "steps.0", None, 0.5],
        ["NewNpu", "steps.1", "tanh", 1],
    ]
    assert (rows.loc["all", "self_time"], rows.loc["counted", "unit"]) == (pytest.approx(0.3), "ticks")


def test_a_32_bit_clock_wraps():
    top = 1 << 32
    run = [
        own("native_call_add.out", 0, top - 100, 50),
        own("OPERATOR_CALL", 0, top - 110, 60),
        own("Method::execute", 0, top - 120, 80),
    ]
    assert Inspector.open(serialized(run), ticks="cycles").table()["self_time"].tolist() == [150, 30, 20]
    third = 3 * 10**9
    long_run = [
        *(own("OPERATOR_CALL", n, n * third % top, (n + 1) * third % top) for n in range(3)),
        own("Method::execute", 0, 0, 3 * third % top + 5),
    ]
    assert Inspector.open(serialized(long_run), ticks="cycles").table("run")["total_time"].item() == 3 * third + 5


def test_an_ethos_u_trace_counts_cycles():
    inspector = Inspector.open(serialized(one_delegate_call([own("+EthosUBackend::execute()NPU", 0, 2000, 1_002_000)])))
    assert inspector.table("span")[["mean_time", "unit"]].values.tolist() == [[1e6, "cycles"]] and set(
        inspector.table()["unit"]
    ) == {"cycles"}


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
