"""Count the nodes of a lowered graph module, inside and outside its delegates."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from etscope.visualization.terminal import table_text


@dataclass
class DelegationBreakdown:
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
        rows = sorted(
            (each.op_type, each.delegated, each.non_delegated) for each in self.delegation_by_operator.values()
        )
        columns = ["op_type", "occurrences_in_delegated_graphs", "occurrences_in_non_delegated_graphs"]
        return pd.DataFrame([*rows, ("Total", self.num_delegated_nodes, self.num_non_delegated_nodes)], columns=columns)


def get_delegation_info(graph_module: Any) -> DelegationInfo:
    def ops(graph: Any) -> Counter[str]:
        return Counter(re.sub(r"_\d+$", "", node.name) for node in graph.nodes if node.op == "call_function")

    outside, inside = ops(graph_module.graph), Counter[str]()
    calls = [node for node in graph_module.graph.nodes if node.name.startswith("executorch_call_delegate")]
    del outside["executorch_call_delegate"]
    for call in calls:
        inside += ops(getattr(graph_module, call.args[0].target).original_module.graph)
    return DelegationInfo(
        len(calls),
        inside.total(),
        outside.total(),
        {op: DelegationBreakdown(op, inside[op], outside[op]) for op in outside | inside},
    )


def print_delegation_info(graph_module: Any) -> None:
    info = get_delegation_info(graph_module)
    print(info.get_summary(), table_text(info.get_operator_delegation_dataframe()), sep="\n")
