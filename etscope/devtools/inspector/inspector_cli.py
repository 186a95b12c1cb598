"""`python -m etscope.devtools.inspector.inspector_cli`, with the flags of ExecuTorch's."""

import argparse

from etscope.devtools.inspector import Inspector, TimeScale, compare_results
from etscope.errors import EtscopeError
from etscope.visualization.text import printable


def main() -> None:
    parser = argparse.ArgumentParser(description="Print a trace's events. `etscope inspect` says more.")
    for name in ("etdump", "etrecord", "debug_buffer", "tsv"):
        parser.add_argument(f"--{name}_path", required=name == "etdump")
    for name, default in (("source", "ns"), ("target", "ms")):
        parser.add_argument(f"--{name}_time_scale", choices=[scale.value for scale in TimeScale], default=default)
    parser.add_argument(
        "--compare_results", action="store_true", help="compare outputs with the record's reference outputs"
    )
    given = parser.parse_args()
    try:
        inspector = Inspector(
            given.etdump_path,
            None,
            given.etrecord_path,
            given.source_time_scale,
            given.target_time_scale,
            given.debug_buffer_path,
        )
        inspector.print_data_tabular()
        if given.tsv_path:
            inspector.save_data_to_tsv(given.tsv_path)
        for block in inspector.event_blocks if given.compare_results else ():
            if block.name == "Execute":
                compare_results(block.reference_output, block.run_output)
    except EtscopeError as error:
        parser.exit(2, f"etscope: {printable(str(error))}\n")


if __name__ == "__main__":
    main()
