"""A value means the same to a rule in any batch, and from any source."""

import datetime
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest

import neurometa as nm
from neurometa.errors import NeurometaWarning, RuleError


def answers(table, regions, rule="table([species, region], occurs)"):
    knowledge = nm.Knowledge(
        {"species": {"classes": ["fox", "owl"]}, "region": {"given": True}},
        {"range": rule},
        tables={"occurs": table},
    )
    probs = np.tile([0.6, 0.4], (len(regions), 1))
    predictions = nm.Predictions.from_probs(probs, knowledge=knowledge, given={"region": regions})
    outcome = nm.reasoners.MostProbable(knowledge).repair(predictions)
    return np.where(outcome.accepted, outcome.labels["species"], "-").tolist()


def broken(read, classes, rule, pad=None, **tables):
    spec = {"shape": [max(map(len, read))], "classes": classes} | ({"pad": pad} if pad else {})
    knowledge = nm.Knowledge({"text": spec}, {"rule": rule}, tables=tables)
    predictions = nm.Predictions.from_labels(read, knowledge=knowledge)
    return (nm.cues.Violation(knowledge).score(predictions) > 0).tolist()


@pytest.mark.parametrize(
    ("table", "regions", "expected"),
    [
        ([["owl", "north"], ["fox", "south"]], ["North", "north", "SOUTH"], ["owl", "owl", "fox"]),
        ([["owl", "a"], ["fox", "A"]], ["a", "A"], ["owl", "fox"]),
        ([["owl", "1.0"], ["fox", "2.0"]], [1, 2.0, "1", "2.0"], ["owl", "fox", "owl", "fox"]),
        ([["owl", "1E+00"], ["fox", "\uff12"]], [1, 2], ["owl", "fox"]),
        (pd.DataFrame({"species": ["owl"], "region": [1.0]}), [1, "nan", None], ["owl"] * 3),
    ],
)
def test_a_given_value_finds_its_rows_alone_and_in_company(table, regions, expected):
    with warnings.catch_warnings(action="error"):
        assert answers(table, regions) == expected
        assert [answers(table, [region])[0] for region in regions] == expected


def test_a_number_compares_as_one_beside_names():
    rule = "implies(region == 1, species == 'owl')"
    assert answers([], ["1", "abroad", "1.0"], rule) == ["owl", "fox", "owl"]


def test_a_given_value_that_a_binding_table_lacks_is_named():
    table = [["owl", "north"]]
    with pytest.warns(NeurometaWarning, match="'nroth' .* Did you mean 'north'"):
        assert answers(table, ["north", "nroth"]) == ["owl", "-"]
    with warnings.catch_warnings(action="error"):
        assert answers(table, ["south"], "not table([species, region], occurs)") == ["fox"]


def test_a_hierarchy_whose_parents_pandas_wrote_as_floats(tmp_path):
    pd.DataFrame({"child": [1, 2, 3], "parent": [None, 1, 2]}).to_csv(tmp_path / "tree.csv")
    assert nm.Hierarchy(tmp_path / "tree.csv").is_a(3, 1)
    assert nm.Hierarchy(np.array([[2.0, 1.0]])).edges == ((2, 1),)
    (tmp_path / "tree.csv").write_text("child,parent\n1.1,1.0\n")
    assert nm.Hierarchy(tmp_path / "tree.csv").edges == (("1.1", "1.0"),)


def test_a_lexicon_is_spelt_over_the_slots(tmp_path):
    read, rule, path = ["cat", "coat", "dag", "ca"], "table(text, words)", tmp_path / "words.txt"
    path.write_text("word\nCAT\ncoat\ncattle\nemu\n")
    assert broken(read, "acdgot_", rule, "_", words=path) == [False, False, True, True]
    path.write_text("cat\ncoat\n")
    with pytest.warns(NeurometaWarning, match="'cat', is read as a word"):
        assert broken(read, "acdgot_", rule, "_", words=path) == [False, False, True, True]
    with pytest.raises(RuleError, match="no word"):
        broken(read, "acdgot_", rule, "_", words=["cattle"])


def test_smt_strings_beyond_ascii():
    rule = {"smt": '(assert (not (= text_0 "é"))) ; naïve "\n(assert (not (= text_0 "猫")))'}
    assert broken(["é", "猫", "e"], "é猫e", rule) == [True, True, False]


def test_each_account_has_one_pair_of_iban_check_digits():
    for account in range(97):
        issued = 98 - int(f"{account}131400") % 97
        if issued in (2, 50, 97, 98):
            words = [f"DE{check:02}{account:02}" for check in range(100)]
            is_broken = broken(words, "0123456789DE", nm.rules.iban("text", 6))
            assert [check for check in range(100) if not is_broken[check]] == [issued]


def test_the_first_year():
    words, rule = ["00000101", f"{datetime.MINYEAR:04}0101"], nm.rules.date("text")
    assert broken(words, "0123456789", rule) == [True, False]
    assert broken(["000101"], "0123456789", nm.rules.date("text", "YYMMDD")) == [False]


def test_a_damaged_cache_of_compiled_code_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = tmp_path / "kernel.py"
    script.write_text(
        "from neurometa.support.jit import compiled\n"
        "kernel = compiled(lambda: 7)\n"
        "print(kernel(), len(kernel.stats.cache_hits))"
    )

    def run():
        return subprocess.check_output([sys.executable, script], text=True).split()

    run()
    [index] = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert [run(), run()] == [["7", "0"], ["7", "1"]]
