"""The reference runtime: an interpreter of ExecuTorch programs that uses torch's kernels."""

from etscope.extensions.backend_rules import Option
from etscope.runtime.delegates import Backend, Context
from etscope.runtime.loading import Program, load
from etscope.runtime.method import Method
from etscope.runtime.tracer import Tracer

__all__ = ["Backend", "Context", "Method", "Option", "Program", "Tracer", "load"]
