"""How many tokens each run of a decoder took, and at which position, where the capture holds that."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from etscope.capture.input_heads import CallHeads
from etscope.etdump.trace import EventOrigin
from etscope.inspector.attribution.timings import Timings
from etscope.ops import kinds
from etscope.program.signature import DecoderSignature

UNKNOWN = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class TokenCounts:
    """Arrays over one method's runs."""

    tokens: np.ndarray
    position: np.ndarray
    are_from_inputs: bool


def count_tokens(
    timings: Timings, runs: np.ndarray, signature: DecoderSignature, calls: Mapping[int, CallHeads]
) -> TokenCounts:
    """Saved inputs that disagree with the trace's own shapes are of other runs, and are not used."""
    saved = np.full(len(runs), UNKNOWN)
    position = np.full(len(runs), UNKNOWN)
    for row, run in enumerate(runs.tolist()):
        inputs = calls[run].inputs if run in calls else {}
        if signature.tokens and signature.tokens.place in inputs:
            saved[row] = signature.count(inputs[signature.tokens.place].shape) or UNKNOWN
        if signature.position and signature.position.place in inputs:
            first = inputs[signature.position.place].first
            position[row] = UNKNOWN if first is None or first < 0 else first

    fixed = signature.fixed_count
    traced = np.full(len(runs), fixed) if fixed else _captured_counts(timings, runs)
    if ((saved != traced) & (saved != UNKNOWN) & (traced != UNKNOWN)).any():
        return TokenCounts(tokens=traced, position=np.full(len(runs), UNKNOWN), are_from_inputs=False)
    tokens = np.where(saved == UNKNOWN, traced, saved)
    return TokenCounts(tokens=tokens, position=position, are_from_inputs=bool((saved != UNKNOWN).all()))


def _captured_counts(timings: Timings, runs: np.ndarray) -> np.ndarray:
    """Count tokens from the first embedding's result, which is [..., token, width]."""
    trace = timings.runs.trace
    debug = trace.debug
    method = timings.method_of(int(runs[0]))
    embeddings = (site for site in timings.sites if site.method == method and site.op in kinds.EMBEDDINGS)
    embedding = next(embeddings, None)
    count_of_block = np.full(len(trace.blocks.name), UNKNOWN)
    if embedding is not None and embedding.kind == "operator":
        is_its_result = (debug.instruction == embedding.instruction) & (debug.origin == EventOrigin.RUNTIME)
        for row in np.flatnonzero(is_its_result & ~debug.is_output).tolist():
            shape = trace.shape(debug.sizes[row])
            if len(shape) > 1 and shape[-2] > 0:
                count_of_block[debug.block[row]] = shape[-2]
    return count_of_block[timings.runs.block[runs]]
