"""Name the layers in a failure to load or run."""

from collections.abc import Sequence
from functools import partial

from etscope.capture.finding import CaptureFiles
from etscope.capture.opening import ReadSettings, read_capture
from etscope.errors import EtscopeError
from etscope.etrecord.layers import Layer
from etscope.extensions.extensions import NO_EXTENSIONS
from etscope.inspector.attribution.model import MethodModel, method_models
from etscope.program.failures import RunError
from etscope.support.caller import hint
from etscope.support.wording import listed


def name_layers(error: RunError, files: CaptureFiles) -> RunError:
    """Return the same error, with the layers and source lines that the record in `files` gives for its program."""
    failure = error.failure
    has_place = failure.instruction is not None or failure.missing_operators or failure.missing_backends
    if failure.method is None or not has_place:
        return error
    if files.record is None:
        return error.reworded(remedy=error.remedy + hint(" With the ETRecord ({etrecord}), this names the layer."))
    try:
        model = method_models(read_capture(files, ReadSettings()), NO_EXTENSIONS)[failure.method]
        return error.reworded(cause=failure.in_words(model.method, partial(_layers_in_words, model)))
    except EtscopeError as other:  # It must not hide the first.
        return error.reworded(remedy=f"{error.remedy} No layer can be named: {other}")


def _layers_in_words(model: MethodModel, instructions: Sequence[int]) -> str:
    layers = (layer for number in instructions for layer in layers_of(model, number))
    return listed(filter(None, (layer.in_words() for layer in layers)))


def layers_of(model: MethodModel, instruction: int) -> list[Layer]:
    links = model.links({}).by_instruction  # It refuses another program's record.
    if model.graph and instruction in model.maps.delegates:
        handles = set(model.maps.handles.get(instruction, ()))
        nodes = (node for node in model.graph.owner if node.handle in handles and not node.is_quantization)
        return [model.graph.layer(node) for node in nodes]
    return [links[instruction].layer] if instruction in links else []
