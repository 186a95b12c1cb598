"""`load_many` on 1,000 captures of MiniLM: in one thread, and on a local Dask cluster."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dask.distributed import Client, LocalCluster

import etscope
from benchmarks import measure, workloads

CAPTURES = 1000


def main():
    source = workloads.captured("minilm", 20)
    tables = {}

    def load(name, executor):
        tables[name] = etscope.load_many(farm, by="module", executor=executor)

    with tempfile.TemporaryDirectory(dir=workloads.DATA) as farm:
        for number in range(CAPTURES):
            folder = Path(farm, f"device-{number:04}")
            workloads.link_model(source, folder)
            os.link(source / "trace.etdp", folder / "trace.etdp")
        alone = measure.seconds(lambda: load("alone", ThreadPoolExecutor(1)))
        with LocalCluster(n_workers=os.cpu_count(), threads_per_worker=1, dashboard_address=None) as cluster:
            with Client(cluster) as client:
                on_dask = measure.seconds(lambda: load("dask", client.get_executor()))
    assert tables["dask"].equals(tables["alone"]) and tables["dask"]["capture"].nunique() == CAPTURES
    print(
        f"{len(tables['dask']):,} rows: {alone:.0f} s in one thread, {on_dask:.0f} s on {os.cpu_count()} Dask workers"
    )


if __name__ == "__main__":
    main()
