"""Count the nodes of a lowered graph module, inside and outside its delegates."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from etscope.visualization.terminal import table_text

_DELEGATE_CALL = "executorch_call_delegate"


@dataclass
class DelegationBreakdown:
    """How many nodes of one op are inside delegates, and how many outside."""

    op_type: str = ""
    delegated: int = 0
    non_delegated: int = 0


@dataclass
class DelegationInfo:
    num_delegated_subgraphs: int
    num_delegated_nodes: int
    num_non_delegated_nodes: int
    delegation_by_operator: dict[str, DelegationBreakdown]

    def get_summary(self) -> str:
        counts = {
            "Total delegated subgraphs": self.num_delegated_subgraphs,
            "Number of delegated nodes": self.num_delegated_nodes,
            "Number of non-delegated nodes": self.num_non_delegated_nodes,
        }
        return "".join(f"{name}: {count}\n" for name, count in counts.items())

    def get_operator_delegation_dataframe(self) -> pd.DataFrame:
        rows = sorted((op.op_type, op.delegated, op.non_delegated) for op in self.delegation_by_operator.values())
        total = "Total", self.num_delegated_nodes, self.num_non_delegated_nodes
        columns = ["op_type", "occurrences_in_delegated_graphs", "occurrences_in_non_delegated_graphs"]
        return pd.DataFrame([*rows, total], columns=columns)


def get_delegation_info(graph_module: Any) -> DelegationInfo:
    """Count each op inside and outside the delegates.

    Args:
        graph_module: A lowered program's graph module, such as `edge.exported_program().graph_module`.
    """
    outside = _count_ops(graph_module.graph)
    del outside[_DELEGATE_CALL]
    calls = [node for node in graph_module.graph.nodes if node.name.startswith(_DELEGATE_CALL)]
    inside = Counter[str]()
    for call in calls:
        lowered = getattr(graph_module, call.args[0].target)
        inside += _count_ops(lowered.original_module.graph)
    breakdowns = {
        op: DelegationBreakdown(op_type=op, delegated=inside[op], non_delegated=outside[op]) for op in outside | inside
    }
    return DelegationInfo(
        num_delegated_subgraphs=len(calls),
        num_delegated_nodes=inside.total(),
        num_non_delegated_nodes=outside.total(),
        delegation_by_operator=breakdowns,
    )


def print_delegation_info(graph_module: Any) -> None:
    """Print the totals, and a table by op.

    Args:
        graph_module: As for `get_delegation_info`.
    """
    info = get_delegation_info(graph_module)
    print(info.get_summary())
    print(table_text(info.get_operator_delegation_dataframe()))


def _count_ops(graph: Any) -> Counter[str]:
    """Count nodes by name, without the number that makes each name unique."""
    return Counter(re.sub(r"_\d+$", "", node.name) for node in graph.nodes if node.op == "call_function")
