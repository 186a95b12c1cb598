"""Run real programs on the reference runtime, as they are or edited."""

from etscope import runtime
from etscope.program.model import Program
from etscope.program.reader import read_program
from etscope.program.writer import encode_program


def replay(capture, **options):
    program = runtime.load(capture.folder / "model.pte", data=next(capture.folder.glob("*.ptd"), None))
    methods = {name: program.load_method(name, **options) for name in program.method_names}
    return [methods[name].execute(inputs) for name, inputs in capture.calls]


def edited(path, edit):
    program = read_program(path)
    edit(program.methods["forward"])
    return runtime.load(b"".join(encode_program(program)))


def of_one_method(method):
    return runtime.load(b"".join(encode_program(Program("", {method.name: method}))))
