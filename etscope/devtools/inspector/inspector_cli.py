"""`python -m etscope.devtools.inspector.inspector_cli`, with the flags of ExecuTorch's."""

import argparse

from etscope.devtools.inspector import Inspector, TimeScale, compare_results
from etscope.errors import EtscopeError
from etscope.etdump.trace import RUN_BLOCK
from etscope.visualization.text import printable


def main() -> None:
    """Print the events of the trace that the command line names. Bad input exits with status 2."""
    parser = _parser()
    flags = parser.parse_args()
    try:
        _inspect(flags)
    except EtscopeError as error:
        parser.exit(2, f"etscope: {printable(str(error))}\n")


def _parser() -> argparse.ArgumentParser:
    scales = [scale.value for scale in TimeScale]
    parser = argparse.ArgumentParser(description="Print a trace's events. `etscope inspect` says more.")
    parser.add_argument("--etdump_path", required=True)
    parser.add_argument("--etrecord_path")
    parser.add_argument("--debug_buffer_path")
    parser.add_argument("--tsv_path")
    parser.add_argument("--source_time_scale", choices=scales, default="ns")
    parser.add_argument("--target_time_scale", choices=scales, default="ms")
    parser.add_argument(
        "--compare_results", action="store_true", help="compare outputs with the record's reference outputs"
    )
    return parser


def _inspect(flags: argparse.Namespace) -> None:
    inspector = Inspector(
        etdump_path=flags.etdump_path,
        etrecord=flags.etrecord_path,
        source_time_scale=flags.source_time_scale,
        target_time_scale=flags.target_time_scale,
        debug_buffer_path=flags.debug_buffer_path,
    )
    inspector.print_data_tabular()
    if flags.tsv_path:
        inspector.save_data_to_tsv(flags.tsv_path)
    if flags.compare_results:
        for block in inspector.event_blocks:
            if block.name == RUN_BLOCK:
                compare_results(block.reference_output, block.run_output)


if __name__ == "__main__":
    main()
