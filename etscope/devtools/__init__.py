"""`executorch.devtools` under another name: a thin view over etscope's own readers and tables."""

from etscope.devtools import inspector
from etscope.devtools.bundled_program.core import BundledProgram
from etscope.devtools.etrecord import ETRecord, generate_etrecord, parse_etrecord
from etscope.devtools.inspector import Inspector

__all__ = ["BundledProgram", "ETRecord", "Inspector", "generate_etrecord", "inspector", "parse_etrecord"]
