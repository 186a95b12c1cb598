"""JUnit XML, which CI systems show as test results."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from xml.etree import ElementTree

from etscope.visualization.text import printable


@dataclass(frozen=True)
class JunitCase:
    group: str
    name: str
    outcome: str  # "passed", or the element that JUnit has for it: "failure" or "skipped".
    message: str = ""


def junit(suite: str, cases: Iterable[JunitCase]) -> str:
    listed = list(cases)
    outcomes = Counter(case.outcome for case in listed)
    root = ElementTree.Element("testsuites")
    suite_element = ElementTree.SubElement(
        root,
        "testsuite",
        name=suite,
        tests=str(len(listed)),
        errors="0",
        failures=str(outcomes["failure"]),
        skipped=str(outcomes["skipped"]),
    )
    suite_element.extend([_element(case) for case in listed])
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def _element(case: JunitCase) -> ElementTree.Element:
    test = ElementTree.Element("testcase", classname=printable(case.group), name=printable(case.name))
    if case.outcome != "passed":
        message = printable(case.message)
        outcome = ElementTree.SubElement(test, case.outcome, message=message)
        outcome.text = message
    return test
