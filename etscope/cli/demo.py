from pathlib import Path

from etscope.cli.output import Output


def demo() -> None:
    """Inspect a small capture from the real ExecuTorch runtime."""
    from etscope.inspector.inspector import Inspector
    from etscope.visualization.terminal import summary_text

    out = Output()
    out.write(summary_text(Inspector.open(Path(__file__).parent.parent / "demo" / "capture")._summary(), out.width))
