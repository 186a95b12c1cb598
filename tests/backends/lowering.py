"""Lower a model to the reference runtime's backends, and load it."""

from etscope import runtime
from etscope.export import lower


def loaded(model, inputs, backends, compiling=None, tracer=None, dynamic_shapes=None, **running):
    lowered = lower(model, inputs, backends=backends, backend_options=compiling, dynamic_shapes=dynamic_shapes)
    return runtime.load(lowered.buffer).load_method(backend_options=running, tracer=tracer)
