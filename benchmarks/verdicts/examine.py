"""Ask etscope for its verdict on each folder. It is also a script, so that another checkout of etscope can answer."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Answer:
    verdict: str  # etscope's, or `refused` for one of its own errors, or `crashed` for any other.
    evidence: str | None = None
    cause: str | None = None
    layer: str | None = None
    error: str | None = None


def examine(folders, checkout=None):
    """An `Answer` for each folder, from the etscope in the folder `checkout`, or else from this one."""
    if not checkout:
        return [_answer(folder) for folder in folders]
    lines = subprocess.check_output(
        [sys.executable, __file__, *folders], env=os.environ | {"PYTHONPATH": str(checkout)}, text=True
    )
    return [Answer(**json.loads(line)) for line in lines.splitlines()]


def _answer(folder):
    import etscope

    try:
        facts = etscope.Inspector.open(folder).numerics().attrs
    except etscope.EtscopeError as error:
        return Answer(verdict="refused", error=str(error))
    except Exception as error:
        return Answer(verdict="crashed", error=repr(error))
    return Answer(
        verdict=str(facts["verdict"]),
        evidence=facts.get("evidence"),
        cause=facts.get("cause"),
        layer=(facts["first_divergence"] or {}).get("module"),
    )


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        print(json.dumps(asdict(_answer(folder))))
