"""JUnit XML, which CI systems show as test results."""

from collections.abc import Iterable
from typing import NamedTuple
from xml.etree import ElementTree

from etscope.visualization.text import printable


class Case(NamedTuple):
    group: str
    name: str
    outcome: str  # "passed", "failure" or "skipped"
    message: str = ""


def junit(suite: str, cases: Iterable[Case]) -> str:
    listed = list(cases)
    counts = {
        name: str(sum(case.outcome == outcome for case in listed))
        for name, outcome in (("failures", "failure"), ("skipped", "skipped"))
    }
    root = ElementTree.Element("testsuites")
    element = ElementTree.SubElement(
        root, "testsuite", {"name": suite, "tests": str(len(listed)), "errors": "0"} | counts
    )
    for case in listed:
        test = ElementTree.SubElement(element, "testcase", classname=printable(case.group), name=printable(case.name))
        if case.outcome != "passed":
            ElementTree.SubElement(test, case.outcome, message=printable(case.message)).text = printable(case.message)
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"
