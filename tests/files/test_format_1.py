"""Files that an early release wrote. Every later one must load them, and answer as it did.

If this fails, mend the loader and leave the files alone. `python -m tests.files.test_format_1`
recorded them, from synthetic data.
"""

from pathlib import Path

import numpy as np
import pytest

import neurometa as nm
from neurometa.files import archive
from tests.files.helpers import built_ins, results_of, taxonomy, with_a_second_model

FOLDER = Path(__file__).with_name("format_1")


def loaded():
    parts = archive.load(FOLDER / "parts.nm", dict)
    return parts | {"corrector": nm.Corrector.load(FOLDER / "corrector.nm")}


@pytest.mark.filterwarnings("ignore::neurometa.errors.NeurometaWarning")
def test_saved_parts_and_correctors_give_the_recorded_results():
    predictions, labels = nm.read(FOLDER / "predictions.npz", taxonomy())
    results = results_of(loaded(), predictions)
    with np.load(FOLDER / "results.npz") as recorded:
        assert set(results) == set(recorded)
        for name, result in results.items():
            np.testing.assert_allclose(result, recorded[name], rtol=1e-4, atol=1e-6, err_msg=name)
    assert set(labels) == {"fine", "coarse"}
    assert {0, 1, 3} <= set(results["corrector.status"])


def record():
    cues, thresholds = nm.cues, nm.thresholds
    repair = nm.reasoners.MostProbable(taxonomy())
    rows = with_a_second_model(600, seed=0)
    corrector = nm.Corrector(
        [cues.Violation(taxonomy()), cues.InvalidMass(taxonomy())],
        repair,
        min_precision=0.85,
        threshold=thresholds.Gain(per_class="fine"),
        abstain_on=cues.Entropy(),
    )
    priced = nm.Corrector(
        nm.Frozen(cues.LowConfidence()),
        metric=nm.Costs(abstain=0.1, confusions={("cat", "eel"): 3.0}, head="fine"),
        threshold=thresholds.Budget(0.3),
    )
    FOLDER.mkdir(exist_ok=True)
    corrector.fit(*rows).save(FOLDER / "corrector.nm")
    archive.save(FOLDER / "parts.nm", built_ins() | {"priced": priced.fit(*rows)})
    predictions, labels = with_a_second_model(30, seed=1)
    predictions.save(FOLDER / "predictions.npz", labels)
    np.savez_compressed(FOLDER / "results.npz", **results_of(loaded(), predictions))


if __name__ == "__main__":
    record()
