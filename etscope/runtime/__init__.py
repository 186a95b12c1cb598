"""Run programs: on the reference interpreter, which uses torch's kernels, or on ExecuTorch's own runtime."""

from etscope.extensions.backend_rules import Option
from etscope.runtime.delegates import Backend, Context
from etscope.runtime.loading import Program, load
from etscope.runtime.method import Method
from etscope.runtime.tracer import Tracer

__all__ = ["Backend", "Context", "Method", "Option", "Program", "Tracer", "load"]
