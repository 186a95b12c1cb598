import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

from etscope.inspector.attribution.profile import ALL_RUNS, Selection
from etscope.inspector.opening import open_profile
from etscope.inspector.time.site_times import site_times
from etscope.inspector.time.tables import event_table
from tests.inspector.attribution.traces import encoded, operator_run

TRACE = encoded(*(operator_run(time=time) for time in (9000, 500, 100)))


def test_threads_that_ask_for_different_runs_each_get_their_own():
    profile = open_profile(TRACE)

    def mean_after(warmup):
        return site_times(profile, Selection(warmup=warmup), "ns").mean[0]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(mean_after, [0, 1, 2] * 50)) == [3200, 300, 100] * 50


def test_changing_a_table_does_not_change_the_next():
    profile = open_profile(TRACE)
    table = event_table(profile, ALL_RUNS)
    table.loc[:, ["calls", "p50"]] = 0
    assert event_table(profile, ALL_RUNS).equals(event_table(open_profile(TRACE), ALL_RUNS))


def test_a_profile_is_not_kept_alive():
    profile = open_profile(TRACE)
    site_times(profile, ALL_RUNS)
    reference = weakref.ref(profile)
    del profile
    gc.collect()
    assert reference() is None
