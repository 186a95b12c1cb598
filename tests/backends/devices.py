"""Open a constructed trace of another device's backend, and check that every view copes with it."""

import pytest

import etscope
from etscope import Inspector
from tests.constructed import record_of_backend, serialized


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
