"""The XNNPACK partitioner's own reasons for leaving a node out, which ExecuTorch only logs."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

NOT_DELEGATED_KEY = "etscope_not_delegated"  # In a node's metadata, as the record's reader knows it.
_LOGGER = "executorch.backends.xnnpack.partition.config"

Refusals = Mapping[tuple[Any, ...], str]


class _Listener(logging.Handler):
    def __init__(self, logger: logging.Logger) -> None:
        super().__init__()
        self.refusals: dict[tuple[Any, ...], str] = {}
        self._wanted_level = logger.getEffectiveLevel()

    def emit(self, record: logging.LogRecord) -> None:
        message: Any = record.msg
        if hasattr(message, "reason") and message.node.meta.get("debug_handle") is not None:
            self.refusals.setdefault(_key(message.node), str(message.reason))
        if record.levelno >= self._wanted_level:
            logging.getLogger(_LOGGER.rpartition(".")[0]).handle(record)


def _key(node: Any) -> tuple[Any, ...]:
    """The partitioner works on a copy of the record's graph. Handles repeat among methods, and in a decomposed op."""
    return node.meta.get("debug_handle"), node.name, node.meta.get("stack_trace")


@contextmanager
def listening() -> Iterator[Refusals]:
    """Collect the reasons that the partitioner logs inside the block."""
    logger = logging.getLogger(_LOGGER)
    listener, level = _Listener(logger), logger.level
    logger.setLevel(logging.DEBUG)
    try:
        with patch.object(logger, "handlers", [listener]), patch.object(logger, "propagate", False):
            yield listener.refusals
    finally:
        logger.setLevel(level)


@contextmanager
def in_metadata(refusals: Refusals) -> Iterator[None]:
    """Add the reasons to the nodes' metadata in any record that is saved inside the block."""
    from executorch.exir.serde.serialize import GraphModuleSerializer

    serialize = GraphModuleSerializer.serialize_metadata

    def with_reason(self: Any, node: Any) -> dict[str, str]:
        reason = refusals.get(_key(node))
        return serialize(self, node) | ({NOT_DELEGATED_KEY: reason} if reason else {})

    with patch.object(GraphModuleSerializer, "serialize_metadata", with_reason):
        yield
