"""Score a collection, and print the tables."""

import json
import re

import pandas as pd

from benchmarks.verdicts.examine import examine


def score(root, only="", checkout=None):
    """A row for each case whose folder or fault matches `only`, with its group and etscope's answer."""
    cases = [case for file in sorted(root.glob("*/cases.json")) for case in json.loads(file.read_text())]
    cases = [case for case in cases if re.search(only, f"{case['folder']} {case['fault']}")]
    for case in cases:
        case |= {"folder": str(root / case["folder"]), "group": _group(case), "fault": case["fault"] or "none"}
    ran = [case for case in cases if case["label"] != "did not run"]
    for case, answer in zip(ran, examine([case["folder"] for case in ran], checkout), strict=True):
        case |= {
            "verdict": answer.verdict,
            "said_evidence": answer.evidence,
            "said_cause": answer.cause,
            "said_layer": answer.layer,
            "error": answer.error,
        }
    return pd.DataFrame(cases)


def _group(case):
    """Where a fault leaves the outputs right, an inner tensor may still be wrong, so either verdict can be true."""
    planted = case["fault"] and not case["fault"].startswith("real:")
    return "harmless fault" if planted and case["label"] == "right" else case["label"]


def print_report(cases):
    exports = cases.folder.str.rpartition("/")[0].nunique()
    print(f"{len(cases)} cases from {exports} exports")
    _table("All", cases.fillna({"verdict": "none"}), "group")
    right, wrong = cases[cases.group == "right"], cases[cases.group == "wrong"]
    print(f"\nFalse `match`: {(wrong.verdict == 'match').sum()} of {len(wrong)} wrong")
    print(f"Not `match`: {(right.verdict != 'match').sum()} of {len(right)} right")
    for column in ("format", "has_integers", "backend", "evidence", "has_program"):
        _table(f"By {column}", pd.concat([right, wrong]), "group", column)
    _table("Wrong, by fault", wrong, "fault")
    _table("Neither clearly right nor clearly wrong", cases[cases.group == "unclear"], "fault")
    caught = wrong[wrong.verdict == "diverged"]
    _table("Causes", _naming(caught, "cause"), "cause", "has_program", columns="named")
    _table("Layers", _naming(caught, "layer"), "evidence", "has_program", columns="named")


def print_failures(cases):
    right, wrong = cases[cases.group == "right"], cases[cases.group == "wrong"]
    causes, layers = (_naming(wrong[wrong.verdict == "diverged"], fact) for fact in ("cause", "layer"))
    answered = cases[cases.verdict.isin(["match", "diverged", "incomplete"])]
    lists = {
        "False `match`": wrong[wrong.verdict == "match"],
        "Right, but not `match`": right[right.verdict != "match"],
        "Wrong, but neither `diverged` nor `match`": wrong[~wrong.verdict.isin(["diverged", "match"])],
        "Crashed or refused, among the rest": cases[cases.error.notna() & ~cases.group.isin(["right", "wrong"])],
        "The device's evidence was not used": answered[answered.said_evidence == "export"],
        "Unclear, with no fault planted": cases[(cases.group == "unclear") & (cases.fault == "none")],
        "A wrong cause": causes[causes.named == "wrongly"],
        "A wrong layer": layers[layers.named == "wrongly"],
    }
    for title, rows in lists.items():
        print(f"\n{title}: {len(rows)}")
        for row in rows.sort_values(["fault", "evidence"]).astype(object).fillna("-").itertuples():
            print(
                f"  {row.folder}  [{row.fault}; {row.evidence}{'' if row.has_program else ', no program'}]"
                f"  {row.verdict}, cause {row.said_cause} (is {row.cause}), layer {row.said_layer!r} (is {row.layer!r})"
                f"  {row.error[:200]}"
            )


def _naming(cases, fact):
    """The cases whose cause or layer is known, with whether etscope `named` it rightly, wrongly or not at all."""
    known = cases[cases[fact].notna()]
    said = known[f"said_{fact}"]
    named = pd.Series("wrongly", known.index).mask(said.isna(), "null")
    return known.assign(named=named.mask(said == known[fact], "rightly"))


def _table(title, cases, *rows, columns="verdict"):
    if len(cases):
        print(f"\n{title}", pd.crosstab([cases[row] for row in rows], cases[columns]).to_string(), sep="\n")
