"""100 faults of 1% to 50% planted in random layers, run on the real runtime: how often is the layer named?"""

import tempfile
from pathlib import Path

from tests import faults

FAULTS_BY_SEED = (21, 1, 1, 1, 1)  # Each seed is new weights, and one more clean model.

if __name__ == "__main__":
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        for name, xnnpack in faults.SETUPS:
            for seed, count in enumerate(FAULTS_BY_SEED):
                outcomes += faults.trials(Path(folder), name, xnnpack, count, seed)
    faulty = [(planted, named) for planted, named in outcomes if planted is not None]
    missed = [(planted, named) for planted, named in faulty if named != planted]
    clean = [named for planted, named in outcomes if planted is None]
    false_alarms = [named for named in clean if named is not None]
    print(f"{len(faulty) - len(missed)} of {len(faulty)} faults named", *missed)
    print(f"{len(false_alarms)} false alarms on {len(clean)} clean models", *false_alarms)
