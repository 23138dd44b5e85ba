"""What users stored with a release opens whole, and answers as it did.

If this fails, mend the loader and leave the files alone. `record_release.py` made them.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import neurometa as nm
from tests.files.record_release import answers, codes, loaded

FILES = sorted(Path(__file__).with_name("released").glob("*/*"))
STORED = [path for path in FILES if path.suffix != ".json"]

pytestmark = pytest.mark.filterwarnings("ignore::neurometa.errors.NeurometaWarning")


def assert_as_recorded(path, original):
    recorded = json.loads(original.with_name("answers.json").read_text())[original.name]
    results = answers(path)
    assert results.keys() == recorded.keys()
    for name, then in recorded.items():
        if np.asarray(then).dtype.kind == "f":
            np.testing.assert_allclose(results[name], then, rtol=1e-4, atol=1e-6, err_msg=name)
        else:
            assert np.asarray(results[name]).tolist() == then, name


def test_every_kind_of_file_is_there():
    assert {path.suffix for path in STORED} == {".nm", ".npz", ".ckpt", ".pkl", ".pt"}


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.name)
def test_a_stored_file_answers_as_it_did(path):
    assert_as_recorded(path, path)


@pytest.mark.parametrize(
    "path", [path for path in STORED if path.suffix in (".nm", ".pkl")], ids=lambda path: path.name
)
def test_it_can_be_stored_again(path, tmp_path):
    kept, copy = loaded(path), tmp_path / path.name
    if path.suffix == ".nm":
        kept.save(copy)
    else:
        copy.write_bytes(pickle.dumps(kept))
    assert_as_recorded(copy, path)


@pytest.mark.parametrize("name", ["plain.nm", "certified.nm", "corrector.pkl"])
def test_a_stored_corrector_can_be_printed_audited_and_fitted_again(name):
    (corrector,) = (loaded(path) for path in STORED if path.name == name)
    assert "helps" in str(corrector)
    assert nm.audit(*codes(400, seed=5), corrector).verdict == "helps"
    assert corrector.fit(*codes(400, seed=6)).verdict == "helps"
