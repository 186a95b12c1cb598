"""Make altered copies of zip files, such as records."""

import zipfile


def rezipped(source, target, rename=lambda name: name, change=lambda name, data: data, method=zipfile.ZIP_STORED):
    """Copy a zip, with its members renamed or changed. A member renamed to None is left out."""
    with zipfile.ZipFile(source) as old:
        members = [(name, old.read(name)) for name in old.namelist()]
    with zipfile.ZipFile(target, "w", method) as new:
        for name, data in members:
            if rename(name):
                new.writestr(rename(name), change(name, data))
    return target
