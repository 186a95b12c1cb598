"""Remake the stored Cortex-M program: `python -m tests.make_cortex_m_program`. Arm's passes need `tosa-tools`."""

import torch
from executorch.backends.cortex_m.edge_compile_config import cortex_m_edge_compile_config
from executorch.backends.cortex_m.passes.cortex_m_pass_manager import CortexMPassManager
from executorch.backends.cortex_m.quantizer.quantizer import CortexMQuantizer
from executorch.exir import to_edge
from torch import nn
from torchao.quantization.pt2e import quantize_pt2e

from tests.stored import DATA

if __name__ == "__main__":
    torch.manual_seed(0)
    # Equal convolutions, so that the plan puts scratch tensors of one size at one place.
    model = nn.Sequential(*(nn.Conv2d(8, 8, 3, padding=1) for _ in range(4)), nn.Conv2d(8, 8, 1)).eval()
    inputs = (torch.randn(1, 8, 12, 12).to(memory_format=torch.channels_last),)
    observed = quantize_pt2e.prepare_pt2e(
        torch.export.export(model, inputs).module(check_guards=False), CortexMQuantizer()
    )
    observed(*inputs)
    quantized = torch.export.export(quantize_pt2e.convert_pt2e(observed), inputs)
    edge = to_edge(quantized, compile_config=cortex_m_edge_compile_config())
    edge._edge_programs["forward"] = CortexMPassManager(edge.exported_program()).transform()
    (DATA / "devices/cortex-m/model.pte").write_bytes(edge.to_executorch().buffer)
