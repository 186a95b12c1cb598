"""From a module to a program and its record, with torch alone."""

from etscope.etrecord.graph import Graph, Node, Ref
from etscope.export.delegates import Lowering, Preprocessed, Region
from etscope.export.lowering import Lowered, lower
from etscope.extensions.backend_rules import Option

__all__ = ["Graph", "Lowered", "Lowering", "Node", "Option", "Preprocessed", "Ref", "Region", "lower"]
