from etscope.devtools.inspector._inspector import Inspector
from etscope.devtools.inspector._inspector_utils import TimeScale, compare_results
from etscope.devtools.inspector.events import Event, EventBlock, PerfData

__all__ = ["Event", "EventBlock", "Inspector", "PerfData", "TimeScale", "compare_results"]
