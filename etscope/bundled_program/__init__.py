"""A program with test cases (.bpte): build, read and verify. Reading imports no torch."""

from etscope.bundled_program.entry_points import build, verify
from etscope.bundled_program.result import Verification
from etscope.program.bundle import Bundle, MethodTestCase, MethodTestSuite

__all__ = ["Bundle", "MethodTestCase", "MethodTestSuite", "Verification", "build", "verify"]
