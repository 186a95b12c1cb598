import subprocess
import sys

from tests.stored import stored

READ = """
import sys, etscope
inspector = etscope.Inspector.open(sys.argv[1])
inspector.table()
inspector.tensors()
print(*sys.modules)
"""


def test_reading_imports_neither_torch_nor_executorch():
    command = [sys.executable, "-c", READ, stored("conv_int8")]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {"torch", "executorch", "scipy", "matplotlib", "flatbuffers"}.isdisjoint(loaded)
