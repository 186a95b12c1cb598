"""From a module to a program and its record, with torch alone."""

from etscope.backend_rules import Option
from etscope.etrecord.graph import Graph, Node, Ref
from etscope.export.delegates import Lowering, Preprocessed, Region
from etscope.export.lowering import Lowered, lower

__all__ = ["Graph", "Lowered", "Lowering", "Node", "Option", "Preprocessed", "Ref", "Region", "lower"]
