"""The join: every event's site and self time. A run's self times add up to its `Method::execute`."""

from collections.abc import Mapping, Sequence

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.capture.opening import Capture
from etscope.errors import UsageError
from etscope.etdump.trace import INIT_METHOD, LOAD_METHOD
from etscope.inspector.attribution.matching import expand_run_methods, match_runs
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.runs import WRAP, Role, Runs
from etscope.inspector.attribution.sites import Site, describe


class Timings:
    def __init__(
        self, capture: Capture, models: Mapping[str, MethodModel], run_methods: str | Sequence[str] | None
    ) -> None:
        self.capture = capture
        assert capture.trace is not None
        self.runs = runs = Runs(capture.trace)
        self.process = capture.process_of_block[runs.block]
        # A capture that etscope made keeps the run that captured tensors apart from the timed runs.
        with_values = np.isin(self.process, capture.process_of_block[runs.trace.debug.block[:1]])
        set_apart = bool(capture.manifest and capture.manifest.tensor_methods) and not with_values.all()
        self.timed = ~with_values if set_apart else np.ones(len(runs), bool)
        matching = match_runs(capture, runs, models, self._stated_methods(run_methods))
        self.methods, self.method_of_run = matching.labels, matching.label_of_run
        self.models = {
            label: found[0] for label, found in zip(self.methods, matching.models, strict=True) if len(found) == 1
        }
        self.notes = runs.notes + matching.notes

        self.sites: list[Site] = []
        site_of_key = np.full((len(self.methods) + 1, len(runs.keys)), -1, np.int32)
        for number, label in enumerate(self.methods):
            sites, notes = describe(capture, runs, label, matching.models[number], self._first_events(number))
            ordered = sorted(
                dict.fromkeys(sites.values()),
                key=lambda site: (site.instruction is None, site.instruction or 0, site.kind == "delegate"),
            )
            numbers = {site: len(self.sites) + index for index, site in enumerate(ordered)}
            site_of_key[number, list(sites)] = [numbers[site] for site in sites.values()]
            self.sites += ordered
            self.notes += notes
        method_of_event = np.append(self.method_of_run, len(self.methods)).take(runs.event_run)
        self.event_site = site_of_key.ravel().take(method_of_event * len(runs.keys) + runs.event_key)
        self.event_self = runs.event_duration.copy()
        self.total = self._subtract_children()
        self.load_time = self._load_times()

    def select(self, method: str | None = None, warmup: int = 0) -> np.ndarray:
        """A mask of the runs to count. `warmup` drops the first runs of each method in each process."""
        name = self.capture.name
        if method is not None and method not in self.methods:
            raise UsageError(
                name, f"no run is of the method {method}", f"The methods that ran: {', '.join(self.methods)}."
            )
        if warmup < 0:
            raise UsageError(name, f"--warmup is {warmup}", "Give 0 or more.")
        wanted = self.timed if method is None else self.timed & (self.method_of_run == self.methods.index(method))
        selected = wanted & (self.ordinal() >= warmup)
        if not selected.any():
            raise UsageError(
                name, f"--warmup {warmup} leaves none of its {wanted.sum()} runs", "Lower it, or capture more runs."
            )
        return selected

    def ordinal(self) -> np.ndarray:
        """How many runs of the same method came before each run in its process."""
        group = self.process * len(self.methods) + self.method_of_run
        order = np.argsort(group, kind="stable")
        ordinal = np.empty(len(group), np.int64)
        ordinal[order] = np.arange(len(group)) - np.searchsorted(group[order], group[order])
        return ordinal

    def counted_events(self, selected: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.append(selected, False).take(self.runs.event_run) & (self.event_site >= 0))

    def per_run(self, runs: np.ndarray, group_of_site: np.ndarray, groups: int) -> np.ndarray:
        """Self time by [run, group] for the run numbers given. A site in group -1 is left out."""
        row_of_run = np.full(len(self.runs) + 1, -1)
        row_of_run[runs] = np.arange(len(runs))
        row, group = row_of_run.take(self.runs.event_run), np.append(group_of_site, -1).take(self.event_site)
        cell = np.where((row >= 0) & (group >= 0), row * groups + group, len(runs) * groups)
        return np.bincount(cell, self.event_self, len(runs) * groups + 1)[:-1].reshape(len(runs), groups)

    def _stated_methods(self, run_methods: str | Sequence[str] | None) -> list[str | None]:
        stated = np.full(len(self.runs), None, object)
        manifest = self.capture.manifest
        for process in np.unique(self.process):
            own = np.flatnonzero(self.process == process)
            timed = self.timed[own[0]]
            if run_methods is not None and timed:
                stated[own] = expand_run_methods(run_methods, len(own), self.capture.name)
            elif manifest and len(listed := manifest.run_methods if timed else manifest.tensor_methods) == len(own):
                stated[own] = listed
        return stated.tolist()

    def _first_events(self, method: int) -> dict[int, int]:
        own = np.flatnonzero(self.method_of_run == method)
        found: dict[int, int] = {}
        for run in np.sort(own[np.unique(self.runs.pattern[own], return_index=True)[1]]).tolist():
            found |= {key: event for key, event in self.runs.first_events(run).items() if key not in found}
        return found

    def _subtract_children(self) -> np.ndarray:
        """Turn durations into self times, innermost first. Returns each run's total."""
        runs, own = self.runs, self.event_self
        if nested := {number: site.parent_key for number, site in enumerate(self.sites) if site.parent_key is not None}:
            parent_key = np.full(len(self.sites) + 1, -1)
            parent_key[list(nested)] = list(nested.values())
            self._subtract_from_parents(parent_key.take(self.event_site))
        on_host = np.array([site.clock == HOST_CLOCK and site.is_additive for site in self.sites] + [False])
        counted = on_host.take(self.event_site)
        # A child is written before its parent, so a call's children are the events since the last call or run.
        closers = np.flatnonzero((runs.event_role == Role.CALL) | (runs.event_role == Role.WHOLE))
        children = own * counted
        children[closers] = 0
        own[closers] -= np.diff(np.cumsum(children, out=children).take(closers), prepend=0)
        calls = closers[runs.event_role.take(closers) == Role.CALL]
        in_calls = np.bincount(runs.event_run.take(calls) + 1, runs.event_duration.take(calls), len(runs) + 1)[1:]
        own[runs.whole] -= in_calls.astype(np.int64)
        total = runs.event_duration[runs.whole]
        if runs.wraps:  # A run can outlast a whole turn of the counter.
            turns = -(np.minimum(own[runs.whole], 0) // WRAP) * WRAP * (own[runs.whole] < -WRAP // 2)
            own[runs.whole] += turns
            total += turns
        return total

    def _subtract_from_parents(self, parent_key: np.ndarray) -> None:
        """An event's parent is the next event in its run with the parent's key, or the last if parents come first."""
        runs, count = self.runs, len(parent_key)
        children = np.flatnonzero(parent_key >= 0)
        parents = np.flatnonzero(np.isin(runs.event_key, np.unique(parent_key[children])))
        ordered = np.sort(runs.event_key[parents].astype(np.int64) * count + parents)
        # Keys are numbered as they first appear.
        parent_first = parent_key[children] < runs.event_key[children]
        found = ordered.take(
            np.searchsorted(ordered, parent_key[children] * count + children) - parent_first, mode="clip"
        )
        parent = found % count
        sound = (found // count == parent_key[children]) & (runs.event_run[parent] == runs.event_run[children])
        np.subtract.at(self.event_self, parent[sound], runs.event_duration[children[sound]])

    def _load_times(self) -> dict[str, float]:
        """A load does not name its method: it is taken for that of the next run, if no other load is beside it."""
        runs, block = self.runs, self.runs.trace.profile.block
        loads: dict[int, int] = {}
        for wanted in (INIT_METHOD, LOAD_METHOD):  # The second includes the first.
            events = [
                event
                for event in np.flatnonzero(runs.event_role == Role.LOAD)
                if runs.keys[runs.event_key[event]].name == wanted
            ]
            loads |= {
                int(block[event]): int(runs.event_duration[event])
                for event in events
                if runs.event_duration[event] >= 0
            }
        timed_processes = set(self.process[self.timed].tolist())
        loads = {at: time for at, time in loads.items() if self.capture.process_of_block[at] in timed_processes}
        alone = len(self.methods) == 1 and len(self.capture.program.methods if self.capture.program else "1") == 1
        if self.capture.runtime and len(loads) == len(self.methods):  # etscope loads each method as it first runs it.
            return {method: float(loads[at]) for method, at in zip(self.methods, sorted(loads), strict=True)}
        first_of_method = self.ordinal() == 0
        times: dict[str, list[int]] = {}
        for at, time in loads.items():
            run = int(runs.block.searchsorted(at))
            follows = run < len(runs) and first_of_method[run] and at - 1 not in loads and at + 1 not in loads
            if alone or follows:
                times.setdefault(self.methods[0 if alone else self.method_of_run[run]], []).append(time)
        if unplaced := len(loads) - sum(map(len, times.values())):
            self.notes.append(
                f"{unplaced} method loads cannot be told apart, so they are in no load_time. "
                "Run each method right after loading it."
            )
        elif times and not alone:
            self.notes.append("A load does not name its method; load_time is inferred from the run that follows it.")
        return {method: float(np.mean(each)) for method, each in times.items()}
