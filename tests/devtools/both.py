"""The same thing from `etscope.devtools` and from `executorch.devtools`, in that order."""

from importlib import import_module


def both(module=""):
    return [import_module(f"{package}.devtools{module}") for package in ("etscope", "executorch")]


def inspectors(folder, **options):
    files = {"etrecord": "model.etrecord", "debug_buffer_path": "debug.bin"}
    paths = {key: str(folder / name) for key, name in files.items() if (folder / name).exists()}
    return [devtools.Inspector(str(folder / "trace.etdp"), **paths, **options) for devtools in both()]
