"""Remake captures that the repository keeps: `python -m tests.make_stored_captures demo NAME ...`."""

import re
import sys
import zipfile
from pathlib import Path

from etscope.demo import model
from tests import captures, oracle
from tests.stored import stored

DEMO = Path(model.__file__).parent / "capture"
ZEROS_KEPT = 8192  # The last tensor may end in zeros.


def make_portable(folder):
    """Cut this computer's folders from the stack traces, compress the record, and trim the debug buffer."""
    record, debug_buffer = folder / "model.etrecord", folder / "debug.bin"
    if record.exists():
        with zipfile.ZipFile(record) as archive:
            members = [(name, archive.read(name)) for name in archive.namelist()]
        with zipfile.ZipFile(record, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members:
                if data[:1] == b"{":
                    data = re.sub(rb'(?<=File \\")[^"]*/(?=site-packages/|etscope/demo/|tests/\w+\.py)', b"", data)
                archive.writestr(name, data)
    if debug_buffer.exists():
        debug_buffer.write_bytes(debug_buffer.read_bytes().rstrip(b"\0") + bytes(ZEROS_KEPT))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        if name == "demo":
            oracle.capture(DEMO, *model.make(), runs=30, xnnpack=True)
        else:
            captures.make(name, stored(name).parent)
        make_portable(DEMO if name == "demo" else stored(name))
