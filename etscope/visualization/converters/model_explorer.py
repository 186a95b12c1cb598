"""Model Explorer's two files: the graphs, and a value by which to colour each node."""

import json
from typing import Any

from etscope.visualization.converters.nodes import NodesByMethod, ViewerNode

_PALE_TO_RED = [{"stop": 0, "bgColor": "#fff7ec"}, {"stop": 1, "bgColor": "#d55e00"}]


def graph_json(methods: NodesByMethod) -> str:
    graphs = [{"id": method, "nodes": list(map(_node, nodes))} for method, nodes in methods.items()]
    return json.dumps({"label": "etscope", "graphs": graphs})


def times_json(methods: NodesByMethod) -> str:
    document = {}
    for method, nodes in methods.items():
        timed = [node for node in nodes if node.self_time is not None and node.is_comparable]
        times = {node.node: {"value": node.self_time} for node in timed}
        document[method] = {"results": times, "gradient": _PALE_TO_RED}
    return json.dumps(document)


def _node(node: ViewerNode) -> dict[str, Any]:
    facts = {
        "module": node.module,
        "source": node.source,
        "backend": node.backend,
        "delegate": node.delegate,
        "outputs": node.outputs,
        "self_time": node.time_text,
    }
    edges = [
        {"sourceNodeId": feeder, "sourceNodeOutputId": "0", "targetNodeInputId": str(index)}
        for index, feeder in enumerate(node.inputs)
    ]
    return {
        "id": node.node,
        "label": node.op,
        # Model Explorer nests at each slash, so one in a module's own name has to go.
        "namespace": (node.module or "").replace("/", "_").replace(".", "/"),
        "attrs": [{"key": key, "value": str(value)} for key, value in facts.items() if value is not None],
        "incomingEdges": edges,
    }
