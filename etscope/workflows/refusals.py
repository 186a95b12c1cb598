"""Keep the XNNPACK partitioner's own reasons in the record, which ExecuTorch only logs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from etscope.etrecord.graph import NOT_DELEGATED_KEY
from etscope.targets.executorch.imports import import_executorch

_LOGGER = "executorch.backends.xnnpack.partition.config"


class _Listener(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.reasons: dict[tuple[Any, str], str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        said: Any = record.msg
        if hasattr(said, "reason") and said.node.meta.get("debug_handle") is not None:
            self.reasons.setdefault(_key(said.node), said.reason)


def _key(node: Any) -> tuple[Any, str]:
    """The partitioner works on a copy of the record's graph, and the nodes of a decomposed op share a handle."""
    return node.meta.get("debug_handle"), node.name


@contextmanager
def recording_refusals() -> Iterator[None]:
    """Lower, and save the record, inside this."""
    listener = _Listener()
    serializer = import_executorch("exir.serde.serialize").GraphModuleSerializer
    own_metadata = serializer.serialize_metadata

    def with_reason(self: Any, node: Any) -> dict[str, str]:
        reason = listener.reasons.get(_key(node))
        return own_metadata(self, node) | ({NOT_DELEGATED_KEY: reason} if reason else {})

    logger = logging.getLogger(_LOGGER)
    level = logger.level
    logger.setLevel(logging.DEBUG)
    try:
        with (
            patch.object(logger, "handlers", [listener]),
            patch.object(logger, "propagate", False),
            patch.object(serializer, "serialize_metadata", with_reason),
        ):
            yield
    finally:
        logger.setLevel(level)
