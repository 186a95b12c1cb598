"""Triage's entry points: the findings, and which ops were delegated."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.time.typical_run import typical_runs
from etscope.inspector.triage.context import Context
from etscope.inspector.triage.delegation import DelegationRow, delegation_rows
from etscope.inspector.triage.finding import Finding
from etscope.inspector.triage.rules import apply_rules
from etscope.support.garbage import gc_paused
from etscope.support.results import Result

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class Triage(Result[Finding]):
    """The findings, costliest first."""

    row_type = Finding
    delegation: Sequence[DelegationRow]


@dataclass(frozen=True, eq=False, kw_only=True)
class Delegation(Result[DelegationRow]):
    row_type = DelegationRow


@gc_paused()
def triage(profile: Profile, selection: Selection) -> Triage:
    methods = typical_runs(profile.timings, profile.select(selection))
    findings: list[Finding] = []
    for typical in methods:
        _log.debug("Applying triage's rules to %d runs of %s", len(typical.runs), typical.method)
        findings += apply_rules(Context(profile=profile, typical=typical))
    findings.sort(key=lambda finding: -finding.share)
    return Triage(rows=findings, delegation=delegation_rows(profile, methods), notes=profile.notes)


def delegation_table(profile: Profile, selection: Selection) -> Delegation:
    methods = typical_runs(profile.timings, profile.select(selection))
    return Delegation(rows=delegation_rows(profile, methods), notes=profile.notes)
