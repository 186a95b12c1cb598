"""Measures for an output that is logits: whether the same class or token wins, and how far the distribution moves."""

from dataclasses import dataclass

import torch

from etscope.etrecord.graph import Graph
from etscope.ops import kinds

_MOST_INFORMATION_LOST = 0.03  # Of what the reference knows beyond a blind guess.
_PASSED_THROUGH = kinds.COPIES | kinds.QUANTIZE | kinds.DEQUANTIZE


@dataclass(frozen=True, kw_only=True)
class LogitAgreement:
    top1_agreement: float  # The share of positions at which the same one wins.
    kl_divergence: float  # Of the other distribution from the reference's, in nats a position.
    positions: int


def is_logits(graph: Graph, name: str) -> bool:
    """Whether a value comes straight from a linear layer, with a choice along its last dimension."""
    kind = graph.types.get(name)
    node = graph.producers.get(name)
    while node and node.operator in _PASSED_THROUGH and node.inputs:
        node = graph.producers.get(node.inputs[0])
    is_linear = node is not None and node.operator in kinds.WEIGHTED and node.operator not in kinds.CONVOLUTIONS
    return is_linear and kind is not None and "float" in kind.dtype and bool(kind.shape) and kind.shape[-1] > 1


def logit_agreement(actual: torch.Tensor, reference: torch.Tensor) -> LogitAgreement:
    actual, reference = (logits.reshape(-1, logits.shape[-1]).double() for logits in (actual, reference))
    chosen = reference.gather(-1, actual.argmax(-1, keepdim=True))
    agrees = (chosen == reference.amax(-1, keepdim=True)) & ~actual.isnan().any(-1, keepdim=True)  # A tie agrees.
    log_p, log_q = reference.log_softmax(-1), actual.log_softmax(-1)
    terms = torch.where(log_p.exp() > 0, log_p.exp() * (log_p - log_q), 0)
    return LogitAgreement(
        top1_agreement=float(agrees.double().mean()),
        kl_divergence=float(terms.sum(-1).mean().clamp(min=0)),
        positions=len(reference),
    )


def keeps_the_distribution(actual: torch.Tensor, reference: torch.Tensor) -> bool:
    """Rounding can shift all of a language model's logits together, which ruins their SNR and no probability."""
    blind_guess = logit_agreement(torch.zeros_like(reference), reference)
    return logit_agreement(actual, reference).kl_divergence < _MOST_INFORMATION_LOST * blind_guess.kl_divergence


def pooled(parts: list[LogitAgreement]) -> LogitAgreement | None:
    positions = sum(part.positions for part in parts)
    if not positions:
        return None
    return LogitAgreement(
        top1_agreement=sum(part.top1_agreement * part.positions for part in parts) / positions,
        kl_divergence=sum(part.kl_divergence * part.positions for part in parts) / positions,
        positions=positions,
    )


def agreement_in_words(agreement: LogitAgreement) -> str:
    return (
        f"top-1 agreement is {agreement.top1_agreement:.1%} over {agreement.positions:,} positions, "
        f"and the KL divergence is {agreement.kl_divergence:.3g} nats"
    )
