import importlib
import inspect
import io
import json
import pkgutil
import re
import threading
import zipfile
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neurometa as nm
from neurometa.errors import FormatError, InputError, LimitError
from neurometa.files import archive, registry
from neurometa.support import zipped_arrays
from tests.files.helpers import animals, assert_same_outcome, built_ins, results_of, taxonomy

# These have a method of the same name, but are not cues or reasoners and are never saved.
NOT_PARTS = {"Mode", "Search", "Solver"}
KEYS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.text('a"\n\0é😀', max_size=3)
    | st.floats(allow_nan=False)
)
PLAIN = st.recursive(
    KEYS | st.frozensets(st.integers()),
    lambda inner: (
        st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS | st.tuples(KEYS), inner)
    ),
    max_leaves=8,
)


def reloaded(value, trusted=False):
    return archive.loads(archive.dumps(value), type(value), trusted=trusted)


def edited(data, old, new):
    """An archive with some text of its manifest replaced."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(result, "w") as target:
        for name in source.namelist():
            contents = source.read(name)
            if name == "manifest.json":
                assert old.encode() in contents
                contents = contents.replace(old.encode(), new.encode())
            target.writestr(name, contents, zipfile.ZIP_DEFLATED)
    return result.getvalue()


@pytest.fixture(scope="module")
def corrector():
    reasoner = nm.reasoners.MostProbable(taxonomy())
    fitted = nm.Corrector(nm.cues.Violation(taxonomy()), reasoner)
    return fitted.fit(*animals(400, model_id="v1"))


@settings(max_examples=40)
@given(PLAIN)
def test_plain_data_comes_back_with_its_types(value):
    again = reloaded(value)
    assert again == value
    assert archive.dumps(again) == archive.dumps(value)


def test_numpy_values_come_back_with_their_types():
    masked = np.ma.MaskedArray(np.array([1, "a", None], dtype=object), mask=[0, 0, 1])
    values = [np.float32(0.1), np.str_("a"), np.eye(2, dtype=np.int8).T, np.zeros((0, 3)), masked]
    values += [float("nan"), {3}]
    assert repr(reloaded(values)) == repr(values)
    assert reloaded([range(1, 5, 2)]) == [(1, 3)]


def test_equal_knowledge_and_the_same_array_are_stored_once():
    array = np.arange(5)
    first, second, one, other = reloaded([taxonomy(), taxonomy(), array, array])
    assert first == taxonomy()
    assert first is second
    assert one is other


def test_every_cue_reasoner_metric_and_threshold_is_registered():
    def may_hold_one(module):
        """Reading is much quicker than importing everything that trains."""
        is_at_home = module.name.startswith(("neurometa.cues", "neurometa.analysis"))
        source = Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8")
        return is_at_home or re.search(r"def (repair|score|score_slots)\(", source)

    found = pkgutil.walk_packages(nm.__path__, "neurometa.")
    modules = [importlib.import_module(module.name) for module in found if may_hold_one(module)]
    parts = {
        kind
        for module in [*modules, nm.thresholds]
        for name, kind in inspect.getmembers(module, inspect.isclass)
        if is_dataclass(kind) and not name.startswith("_") and not inspect.isabstract(kind)
        if any(hasattr(kind, method) for method in ("repair", "sees_status", "choose"))
        or callable(getattr(kind, "score", None))
    }
    assert len(parts) > 30
    assert {kind.__name__ for kind in parts if not registry.name_of(kind)} <= NOT_PARTS


@pytest.mark.parametrize("name", registry.BUILT_INS)
def test_each_registered_name_leads_to_its_dataclass(name):
    kind = registry.class_named(name)
    assert is_dataclass(kind) or issubclass(kind, tuple)
    assert registry.name_of(kind) == name


def test_fitted_built_ins_load_without_trust_and_answer_alike():
    parts = built_ins()
    np.testing.assert_equal(results_of(reloaded(parts)), results_of(parts))


def test_a_loaded_corrector_realigns_classes_and_refuses_the_rest(corrector, tmp_path):
    corrector.save(tmp_path / "c.nm")
    loaded = nm.Corrector.load(tmp_path / "c.nm")
    new, _ = animals(50, seed=1)
    assert loaded.adopted
    assert_same_outcome(loaded(new), corrector(new))

    logits = {name: new.logits(name)[:, ::-1] for name in new.heads}
    classes = {name: head.classes[::-1] for name, head in new.heads.items()}
    reversed_order = loaded(nm.Predictions.from_logits(logits, classes=classes))
    assert reversed_order.labels["fine"].tolist() == corrector(new).labels["fine"].tolist()
    for options, cause in [
        ({"classes": classes, "model_id": "v2"}, "model_id"),
        ({"classes": classes | {"coarse": ["pet", "bird"]}}, "'bird'"),
    ]:
        with pytest.raises(InputError, match=cause):
            loaded(nm.Predictions.from_logits(logits, **options))
    with pytest.raises(InputError, match="'coarse'"):
        loaded(nm.Predictions.from_logits({"fine": new.logits("fine")}))


def test_foreign_code_runs_only_when_trusted(tmp_path):
    marker = tmp_path / "ran"

    class Touches:
        def __reduce__(self):
            return marker.touch, ()

    data = archive.dumps([Touches()])
    with pytest.raises(FormatError, match=r"Touches.*trusted=True"):
        archive.loads(data, list)
    with pytest.raises(FormatError, match="damaged"):
        archive.loads(edited(data, '"pickled":[', '"pickled":[],"ignored":['), list)
    assert not marker.exists()
    archive.loads(data, list, trusted=True)
    assert marker.exists()


def test_a_subclass_and_a_python_rule_are_foreign():
    class Contrary(nm.cues.LowConfidence):
        def score(self, predictions):
            return -super().score(predictions)

    knowledge = nm.Knowledge({"x": {"classes": [0, 1]}}, {"odd": lambda x: x == 1})
    for value in (Contrary(), knowledge):
        with pytest.raises(FormatError, match="trusted=True"):
            reloaded([value])
    cue, again = reloaded([Contrary(), knowledge], trusted=True)
    assert (cue.score(animals(3)[0]) < 0).all()
    assert again.rules["odd"].source(1)


def test_what_cannot_be_saved_leaves_the_old_file(tmp_path):
    archive.save(tmp_path / "c.nm", [1])
    with pytest.raises(InputError, match=r"Cannot save .*lock"):
        archive.save(tmp_path / "c.nm", [threading.Lock()])
    assert archive.load(tmp_path / "c.nm", list) == [1]


def test_a_field_added_later_takes_its_default():
    data = archive.dumps(nm.Costs(abstain=0.1, confusions={("a", "b"): 2.0}))
    older = edited(
        data, '"confusions":{"dict":[[{"tuple":["a","b"]},2.0]]},"head":null', '"wrong":1'
    )
    assert archive.loads(older, nm.Costs) == nm.Costs(abstain=0.1)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format":1', '"format":2', "format 2, from a later release"),
        ('"format":1', '"format":"1"', "damaged"),
        ('"cues.Violation"', '"os:system"', "not built into this release"),
        ('"held_out"', '"novelty"', "field 'novelty', from a later release"),
        ('"adopted":true,', "", "lacks the field 'adopted'"),
        ('["hierarchy",[', '["hierarchy","tree.csv"],["edges",[', "names the file"),
        ('"root":', '"root":' + "[" * 100_000, "damaged"),
    ],
    ids=lambda text: text[:20],
)
def test_faults_are_named(corrector, old, new, cause):
    with pytest.raises(FormatError, match=cause):
        archive.loads(edited(archive.dumps(corrector), old, new), nm.Corrector)


def test_other_kinds_of_file(tmp_path):
    np.savez(tmp_path / "p.npz", pred=[1])
    with pytest.raises(FormatError, match="not a saved Corrector"):
        nm.Corrector.load(tmp_path / "p.npz")
    with pytest.raises(FormatError, match="holds a list"):
        archive.loads(archive.dumps([]), nm.Corrector)


def test_no_cut_or_flipped_byte_gives_another_value():
    data = archive.dumps({"a": np.arange(3), "b": [1.5, "text"]})
    for length in range(len(data)):
        with pytest.raises(FormatError):
            archive.loads(data[:length], dict)
    for position in range(len(data)):
        damaged = bytearray(data)
        damaged[position] ^= 0x41
        try:
            value = archive.loads(bytes(damaged), dict)
        except (FormatError, LimitError):
            continue
        assert archive.dumps(value) == data


def test_expansion_is_limited(monkeypatch):
    data = edited(archive.dumps([]), '"root":', '"root":' + " " * (2 << 20))
    assert archive.loads(data, list) == []
    monkeypatch.setattr(zipped_arrays, "EXPANSION_ALLOWANCE", 1 << 20)
    with pytest.raises(LimitError, match="would expand"):
        archive.loads(data, list)


def test_the_manifest_is_strict_json(corrector):
    manifest = zipfile.ZipFile(io.BytesIO(archive.dumps(corrector))).read("manifest.json")
    assert json.loads(manifest, parse_constant=pytest.fail)["format"] == 1
