"""Traces of the stored `llama` model on ExecuTorch 1.5.1, on a busy machine and with no saved inputs. Needs no torch.

| Name | Tokens in each run |
| --- | --- |
| `stalls` | 12, then 20 × 1. The last five stall, once for 3.2 ms in `layers.1.attention.wo` |
| `token_by_token` | 25 × 1. The first takes 68 times as long as most |
| `prompts` | Three constant methods; then 12, 30, 5 and 12, each followed by 8 × 1, or at last by 5 × 1 |
| `chunks` | 16, 16, 8, then 15 × 1 |

The last two are of the model's float version, whose program is not kept.
"""

import gzip
import shutil

from tests.stored import DATA, stored


def generation(name, folder):
    """Write one into `folder`, and return that."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "trace.etdp").write_bytes(gzip.decompress((DATA / f"generations/{name}.etdp.gz").read_bytes()))
    if name in ("stalls", "token_by_token"):
        for file in ("model.pte", "model.etrecord"):
            shutil.copy(stored("llama") / file, folder)
    return folder
