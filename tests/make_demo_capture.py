"""Remake the capture that ships in the package: `python -m tests.make_demo_capture`."""

import re
import zipfile
from pathlib import Path

from etscope.demo import model
from tests import oracle

FOLDER = Path(model.__file__).parent / "capture"


def make_portable(record):
    """Cut this computer's folders from the stack traces, and compress."""
    with zipfile.ZipFile(record) as archive:
        members = [(name, archive.read(name)) for name in archive.namelist()]
    with zipfile.ZipFile(record, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members:
            if data[:1] == b"{":
                data = re.sub(rb'(?<=File \\")[^"]*/(?=site-packages/|etscope/demo/)', b"", data)
            archive.writestr(name, data)


if __name__ == "__main__":
    oracle.capture(FOLDER, *model.make(), runs=30, xnnpack=True)
    make_portable(FOLDER / "model.etrecord")
