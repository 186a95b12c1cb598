"""100 faults of 1% to 50% planted in random layers, run on the real runtime: how often is the layer named?"""

import tempfile
from pathlib import Path

from tests import faults

if __name__ == "__main__":
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        for name, xnnpack in faults.SETUPS:
            for seed, count in enumerate([21, 1, 1, 1, 1]):  # Each seed is new weights, and one more clean model.
                outcomes += faults.trials(Path(folder), name, xnnpack, count, seed)
    wrong = [(planted, named) for planted, named in outcomes if planted != named]
    faulty, clean = (sum((planted is None) == wanted for planted, _ in outcomes) for wanted in (False, True))
    print(
        f"{faulty - sum(planted is not None for planted, _ in wrong)} of {faulty} faults named; "
        f"{sum(planted is None for planted, _ in wrong)} false alarms on {clean} clean models",
        *wrong,
    )
