"""Which operators a program's file may name."""

import pytest
import torch

from etscope import ExecutionError, runtime
from etscope.export import lower
from etscope.program.model import KernelCall, Method
from etscope.runtime.operators import is_refused_namespace, torch_operator
from tests import models
from tests.processes import python
from tests.runtime.programs import of_one_method

pytestmark = pytest.mark.torch


@torch.library.custom_op("etscope_tests::shift", mutates_args=())
def shift(x: torch.Tensor, by: float) -> torch.Tensor:
    return x + by


shift.register_fake(lambda x, by: torch.empty_like(x))


def test_users_operators_run():
    x = torch.randn(3)
    program = lower(models.Function(lambda x: shift(x, 2.0).relu()), (x,)).buffer
    torch.testing.assert_close(runtime.load(program).load_method().execute([x]), [(x + 2).relu()])
    replaced = runtime.load(program, operators={"etscope_tests::shift": lambda x, by: x * by})
    torch.testing.assert_close(replaced.load_method().execute([x]), [(x * 2).relu()])


@pytest.mark.parametrize("namespace", ["torchmine", "testlib", "quantizer", "primary"])
def test_a_users_namespace_may_resemble_one_of_torchs(namespace):
    with torch.library._scoped_library(namespace, "FRAGMENT") as library:
        library.define("x(Tensor a) -> Tensor")
        library.impl("x", lambda a: a + 1, "CompositeExplicitAutograd")
        assert torch_operator(namespace, "x", "")(torch.ones(1)).item() == 2


LIST_NAMESPACES = """
import torch, torch._inductor.compile_fx, torch.ao.quantization.fx._decomposed
import torchao.quantization.pt2e, executorch.exir, executorch.runtime
print(*{name.partition("::")[0] for name in torch._C._dispatch_get_all_op_names()})
"""
# Those whose operators exported programs call.
MEANT_FOR_PROGRAMS = {"aten", "dim_order_ops", "llama", "quantized_decomposed"}


def test_every_namespace_that_torch_registers_is_refused_or_meant_for_programs():
    registered = python(LIST_NAMESPACES, check=True).stdout.split()  # This process has the tests' own too.
    assert {name for name in registered if not is_refused_namespace(name)} == MEANT_FOR_PROGRAMS


MORE_THAN_TENSORS = """
    aten::from_file aten::save aten::_print aten::manual_seed aten::set_ aten::_unsafe_index prim::Print
    profiler::_record_function_enter debugprims::load_tensor os::system
""".split()


@pytest.mark.parametrize("name", MORE_THAN_TENSORS)
def test_operators_that_touch_more_than_tensors_are_not_found(name):
    namespace, op = name.split("::")
    packet = getattr(getattr(torch.ops, namespace), op, None)
    for overload in packet.overloads() if packet else [""]:
        assert torch_operator(namespace, op, overload) is None
        program = of_one_method(Method("forward", ["file"], instructions=[KernelCall(name, overload, (0, 0))]))
        with pytest.raises(ExecutionError, match="lacks: operators"):
            program.load_method()
