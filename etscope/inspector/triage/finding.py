from dataclasses import dataclass

from etscope.inspector.attribution.sites import Site
from etscope.inspector.time.typical_run import TypicalRun


@dataclass
class Finding:
    finding: str
    share: float
    evidence: str
    advice: str
    site: Site | None = None  # The costliest place where it shows.


def about(steady: TypicalRun, sites: list[Site], finding: str, evidence: str, advice: str) -> Finding:
    return Finding(finding, steady.share(sites), evidence, advice, max(sites, key=steady.time.__getitem__))


def op_list(steady: TypicalRun, sites: list[Site], count: int = 3) -> str:
    """The costliest ops among `sites`, as "3 × mean, permute_copy"."""
    groups: dict[str, list[Site]] = {}
    for site in sites:
        groups.setdefault(site.op or site.name.partition(" (")[0], []).append(site)
    ranked = sorted(groups, key=lambda op: -steady.share(groups[op]))
    return ", ".join(f"{len(groups[op])} × {op}" if len(groups[op]) > 1 else op for op in ranked[:count]) + ", ..." * (
        len(ranked) > count
    )
