"""Write a record's large weights straight into its file. ExecuTorch would first make a copy of them all in memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch
from zipfile import ZipFile

import torch

_SMALLEST_STREAMED = 256 << 20


class _StreamingZip(ZipFile):
    def writestr(self, zinfo_or_arcname: Any, data: Any, *args: Any, **kwargs: Any) -> None:
        if not isinstance(data, dict):
            return super().writestr(zinfo_or_arcname, data, *args, **kwargs)
        with self.open(zinfo_or_arcname, "w", force_zip64=True) as member:
            torch.save(data, member)


@contextmanager
def streaming_weights() -> Iterator[None]:
    """Save an ETRecord inside this. Large weights then reach its zip file as they are, and not as bytes."""
    from executorch.devtools.etrecord import _etrecord
    from executorch.exir.serde import export_serialize

    serialize = export_serialize.serialize_torch_artifact

    def unless_large(artifact: Any) -> Any:
        return artifact if _is_large(artifact) else serialize(artifact)

    with (
        patch.object(export_serialize, "serialize_torch_artifact", unless_large),
        patch.object(_etrecord, "ZipFile", _StreamingZip),
    ):
        yield


def _is_large(artifact: Any) -> bool:
    """Other kinds of tensor need ExecuTorch's own pickling."""
    is_plain = isinstance(artifact, dict) and set(map(type, artifact.values())) <= {torch.Tensor, torch.nn.Parameter}
    return is_plain and sum(tensor.nbytes for tensor in artifact.values()) >= _SMALLEST_STREAMED
