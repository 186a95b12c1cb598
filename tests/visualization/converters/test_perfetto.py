import json

import pytest

from etscope import Inspector
from etscope.visualization import convert
from etscope.visualization.converters import perfetto
from tests.stored import stored


def slices(text):
    return [event for event in json.loads(text)["traceEvents"] if event["ph"] == "X"]


def runs_in(text):
    return [event["args"]["run"] for event in slices(text) if event["name"] == "Method::execute"]


@pytest.mark.parametrize("name", ["encoder_xnnpack", "loop", "two_methods"])
def test_the_trace_nests(cli, name):
    events = slices(cli("convert", stored(name), "--to", "perfetto", "-o", "-").out)
    open_ends = {}
    for event in events:
        ends = open_ends.setdefault(event["tid"], [])
        end = round(event["ts"] + event["dur"], 3)
        while ends and ends[-1] <= event["ts"]:
            ends.pop()
        assert not ends or end <= ends[-1]
        ends.append(end)
    totals = Inspector.open(stored(name)).table("run", unit="us")["total_time"].tolist()
    assert [event["dur"] for event in events if event["name"] == "Method::execute"] == pytest.approx(totals, abs=0.002)
    assert any("models.py:" in event.get("args", {}).get("source", "") for event in events)
    assert name == "loop" or any(event["cat"] == "module" for event in events)


def test_it_stops_at_the_limit_unless_the_runs_are_named(monkeypatch, steady, tmp_path):
    monkeypatch.setattr(perfetto, "_MAX_EVENTS", 1)
    inspector = Inspector.open(steady)
    path = tmp_path / "trace.json"
    assert convert(inspector, "perfetto", path) == [
        "Only the first 1 of 30 runs are in it; choose others with `runs=`."
    ]
    assert runs_in(path.read_text()) == [0]
    assert convert(inspector, "perfetto", path, runs=[3, 8]) == []
    assert runs_in(path.read_text()) == [3, 8]
