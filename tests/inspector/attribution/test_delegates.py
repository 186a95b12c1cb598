from etscope import Inspector
from etscope.backends.events import EventReader, Kernel
from etscope.extensions.extensions import Extensions
from tests.inspector.attribution.traces import NPU_RUN, NpuEvents, encoded
from tests.stored import stored


def kernels(capture, *readers):
    return Inspector.open(capture, extensions=Extensions(backends=readers)).table().query("kind == 'kernel'")


def test_a_users_reader_recognises_its_events_in_a_trace_alone():
    table = kernels(encoded(NPU_RUN), NpuEvents)
    assert table["name"].tolist() == ["gemm", "pool"]
    assert set(table["backend"]) == {"NpuBackend"}
    assert table["self_time"].tolist() == [3000, 1000]


def test_without_that_reader_the_backend_is_unknown():
    assert set(kernels(encoded(NPU_RUN))["backend"]) == {"unknown delegate"}


def test_a_users_reader_replaces_the_built_in_one():
    class Numbering(EventReader):
        id = "XnnpackBackend"

        def explain(self, site):
            return [Kernel(f"step {number}") for number in range(len(site.events))]

    assert "step 0" in kernels(stored("conv_xnnpack"), Numbering)["name"].tolist()


def test_a_users_reader_says_what_the_hosts_clock_counts():
    class OnABoard(NpuEvents):
        def host_ticks(self, compile_specs):
            return "cycles"

    inspector = Inspector.open(encoded(NPU_RUN), extensions=Extensions(backends=[OnABoard]))
    assert inspector.table("run")["unit"].tolist() == ["cycles"]
