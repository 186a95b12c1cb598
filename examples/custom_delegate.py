"""A whole delegate: it takes `sin` and `cos` nodes, and can run them in double precision."""

import json

import torch

import etscope
from etscope.export import Lowering, Preprocessed, lower
from etscope.runtime import Backend, Option, Tracer, load


class TrigLowering(Lowering):
    id, name = "TrigBackend", "trig"

    def partition(self, model, nodes, options):
        return {node: None if node.op in ("sin", "cos") else "it is not trigonometry" for node in nodes}

    def preprocess(self, region, options):
        graph = region.graph
        plan = {
            "inputs": [port.value.name for port in graph.inputs if port.kind == "user_input"],
            "steps": [(node.name, node.op, node.inputs[0], node.outputs[0]) for node in graph.nodes],
            "outputs": graph.output_names,
        }
        return Preprocessed(json.dumps(plan).encode(), {node.name: [node.handle] for node in graph.nodes})


class TrigBackend(Backend):
    id, name = "TrigBackend", "trig"
    options = {"precise": Option(False, "Compute in float64.")}

    def init(self, payload, context):
        self.plan = json.loads(bytes(payload))

    def execute(self, inputs, context):
        values = dict(zip(self.plan["inputs"], inputs, strict=True))
        for name, op, source, target in self.plan["steps"]:
            with context.event(name):
                x = values[source].double() if context.options["precise"] else values[source]
                values[target] = {"sin": torch.sin, "cos": torch.cos}[op](x).float()
            context.log_value(name, values[target])
        return [values[name] for name in self.plan["outputs"]]


class Wave(torch.nn.Module):
    def forward(self, x):
        return x.sin().cos() * 2


if __name__ == "__main__":
    x = torch.randn(1000)
    folder = lower(Wave(), (x,), backends=[TrigLowering]).save("trig")
    tracer = Tracer()
    program = load(folder / "model.pte", backends=[TrigBackend])
    method = program.load_method(backend_options={"trig": {"precise": True}}, tracer=tracer)
    torch.testing.assert_close(method.execute([x]), [Wave()(x)])
    tracer.save(folder / "trace.etdp")
    print(etscope.Inspector.open(folder).table()[["kind", "op", "source", "attribution"]].to_string())
