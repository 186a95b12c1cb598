"""Each module is one benchmark: `python -m benchmarks.NAME`. Run them on an idle machine."""
