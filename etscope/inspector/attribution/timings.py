"""The join: every event's site and self time. A run's self times add up to its `Method::execute`."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from etscope.capture.opening import Capture
from etscope.errors import UsageError
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.inspector.attribution.describing import Description, describe
from etscope.inspector.attribution.loads import LoadTimes, load_times
from etscope.inspector.attribution.matching import match_runs
from etscope.inspector.attribution.method_events import method_events
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.run_methods import expand_run_methods, names_in
from etscope.inspector.attribution.runs import Runs
from etscope.inspector.attribution.self_times import self_times
from etscope.inspector.attribution.sites import Site

_log = logging.getLogger(__name__)


class Timings:
    """Times are in the trace's ticks, or in a site's own unit.

    An index of -1 means none. An array that is looked up by such indices gets one more entry at its end, for them.

    Attributes:
        process: The trace file that each run came from.
        timed: Whether each run counts towards timings.
        is_constant: Whether each run only returned a constant, such as get_max_seq_len, with no instructions.
        methods: What tables call each method that ran. `method_of_run` holds places in this list.
        possible_methods: For each of those, the methods that its runs may be: one, unless they cannot be told apart.
        constant_methods: Those among them whose runs are all constant.
        program_methods: The names of all that the program or the record has, whether or not they ran.
        models: The model of each label in `methods` that is exactly one method of the program or the record.
        sites: Every method's, in program order. `event_site` holds places in this list.
        event_self: Each event's time, less that of the events inside it.
        total: Each run's time.
        loads: How long each load of a method took, where that is known.
        load_time: Their mean.
    """

    def __init__(
        self,
        capture: Capture,
        models: Mapping[str, MethodModel],
        run_methods: str | Sequence[str] | None,
        extensions: Extensions = NO_EXTENSIONS,
    ) -> None:
        assert capture.trace is not None
        self.capture = capture
        self.runs = Runs(capture.trace)
        self.process = capture.process_of_block[self.runs.block]
        self.timed = self._timed_runs()
        self.is_constant = self.runs.without_instructions()
        self.program_methods = list(models)

        matching = match_runs(capture, self.runs, models, self._stated_methods(run_methods, models))
        self.methods = matching.labels
        self.possible_methods = dict(zip(matching.labels, matching.names, strict=True))
        self.method_of_run = matching.label_of_run
        working = set(self.method_of_run[~self.is_constant].tolist())
        self.constant_methods = {name for number, name in enumerate(self.methods) if number not in working}
        self.models: dict[str, MethodModel] = {}
        descriptions = []
        for number, (label, candidates) in enumerate(zip(self.methods, matching.models, strict=True)):
            if len(candidates) == 1:
                self.models[label] = candidates[0]
            events = method_events(capture, self.runs, label, np.flatnonzero(self.method_of_run == number))
            descriptions.append(describe(events, candidates or [MethodModel(label, extensions=extensions)]))
        self.sites, self.event_site = self._number_sites(descriptions)

        times = self_times(self.runs, self.sites, self.event_site)
        self.event_self = times.of_event
        self.total = times.total_of_run
        loads = self._load_times()
        self.loads = loads.by_method
        self.load_time = {method: float(np.mean(durations)) for method, durations in self.loads.items()}

        site_notes = [note for description in descriptions for note in description.notes]
        self.notes = [*self.runs.notes, *matching.notes, *site_notes, *loads.notes]
        _log.debug("%d runs of %s, with %d sites", len(self.runs), ", ".join(self.methods), len(self.sites))

    def require_run(self, run: int) -> None:
        if not 0 <= run < len(self.runs):
            raise UsageError(self.capture.name, f"there is no run {run}", f"Its runs are 0 to {len(self.runs) - 1}.")

    def method_of(self, run: int) -> str:
        return self.methods[int(self.method_of_run[run])]

    def may_be(self, run: int, method: str | None) -> bool:
        return method in self.possible_methods[self.method_of(run)]

    def ordinal(self) -> np.ndarray:
        """Count how many runs of the same method came before each run in its process."""
        return ordinals(self.process * len(self.methods) + self.method_of_run)

    def counted_events(self, selected: np.ndarray) -> np.ndarray:
        """Mask the events that have a site, in the runs of the mask `selected`."""
        in_selected_run = np.append(selected, False)[self.runs.event_run]
        return in_selected_run & (self.event_site >= 0)

    def per_run(self, runs: np.ndarray, group_of_site: np.ndarray, groups: int) -> np.ndarray:
        """Sum self time by [run, group] for the run numbers given. A site in group -1 is left out."""
        # What is left out is summed in a spare last row and column.
        rows, columns = len(runs) + 1, groups + 1
        start_of_run = np.full(len(self.runs) + 1, len(runs) * columns)
        start_of_run[runs] = np.arange(len(runs)) * columns
        cell = start_of_run.take(self.runs.event_run)
        cell += (np.append(group_of_site, -1) % columns).take(self.event_site)
        return np.bincount(cell, weights=self.event_self, minlength=rows * columns).reshape(rows, columns)[:-1, :-1]

    def per_site(self, runs: np.ndarray, sites: Sequence[Site]) -> np.ndarray:
        """Sum self time by [run, site]."""
        columns = {site: column for column, site in enumerate(sites)}
        return self.per_run(runs, np.array([columns.get(site, -1) for site in self.sites], int), len(sites))

    def _timed_runs(self) -> np.ndarray:
        """A capture that etscope made keeps the runs that captured tensors apart from the timed runs."""
        manifest = self.capture.manifest
        process_with_values = self.capture.process_of_block[self.runs.trace.debug.block[:1]]
        with_values = np.isin(self.process, process_with_values)
        if manifest and manifest.tensor_methods and not with_values.all():
            return ~with_values
        return np.ones(len(self.runs), bool)

    def _stated_methods(
        self, run_methods: str | Sequence[str] | None, models: Mapping[str, MethodModel]
    ) -> list[str | None]:
        """Return each run's method, where the caller or the manifest names it."""
        stated = np.full(len(self.runs), None, object)
        manifest = self.capture.manifest
        for process in np.unique(self.process):
            runs = np.flatnonzero(self.process == process)
            timed = self.timed[runs[0]]
            if run_methods is not None and timed:
                names = names_in(run_methods, known=models)
                if _name_only_working_methods(names, models) and not self.is_constant[runs].all():
                    runs = runs[~self.is_constant[runs]]
                stated[runs] = expand_run_methods(run_methods, len(runs), self.capture.name, known=models)
            elif manifest:
                listed = manifest.run_methods if timed else manifest.tensor_methods
                if len(listed) == len(runs):
                    stated[runs] = listed
        return stated.tolist()

    def _number_sites(self, descriptions: list[Description]) -> tuple[list[Site], np.ndarray]:
        """Return all the methods' sites in one list, and each event's place in it."""
        key_count = len(self.runs.keys)
        no_method = len(self.methods)
        numbers: dict[Site, int] = {}
        site_of_key = np.full((no_method + 1, key_count), -1, np.int32)
        for method, description in enumerate(descriptions):
            for site in sorted(description.sites.values(), key=_program_order):
                numbers.setdefault(site, len(numbers))
            site_of_key[method, list(description.sites)] = [numbers[site] for site in description.sites.values()]
        row_of_run = np.append(self.method_of_run, no_method) * key_count
        cell = row_of_run[self.runs.event_run]
        cell += self.runs.event_key
        return list(numbers), site_of_key.ravel().take(cell)

    def _load_times(self) -> LoadTimes:
        may_be_first = (self.ordinal() == 0) | self.is_constant  # Constant methods that look alike share a label.
        first_runs = {run: self.method_of(run) for run in np.flatnonzero(may_be_first).tolist()}
        processes = set(self.process[self.timed].tolist())
        return load_times(self.capture, self.runs, methods=self.methods, first_runs=first_runs, processes=processes)


def _name_only_working_methods(names: set[str], models: Mapping[str, MethodModel]) -> bool:
    """If the names are all of working methods, the constant runs that a runner makes unasked take no name."""
    return all(name in models and models[name].listing != {} for name in names)


def ordinals(group: np.ndarray) -> np.ndarray:
    """For each entry, count how many before it are in the same group."""
    order = np.argsort(group, kind="stable")
    start_of_group = np.searchsorted(group[order], group[order])
    ordinal = np.empty(len(group), np.int64)
    ordinal[order] = np.arange(len(group)) - start_of_group
    return ordinal


def _program_order(site: Site) -> tuple[bool, int, bool]:
    """Sort by instruction, with a delegate's call after its kernels, and the whole run's sites last."""
    return site.instruction is None, site.instruction or 0, site.kind == "delegate"
