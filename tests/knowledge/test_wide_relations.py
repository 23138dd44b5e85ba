"""Tables, taxonomies and patterns over very wide or very long heads."""

import numpy as np
import pytest
from scipy.special import softmax

import neurometa as nm
from neurometa.reasoners import MostProbable

SPECIES, GENERA, FAMILIES = 10_000, 2_000, 400
GENUS = np.arange(SPECIES) // 5
NAMES = {
    head: [f"{head[0]}{n}" for n in range(count)]
    for head, count in {"species": SPECIES, "genus": GENERA, "family": FAMILIES}.items()
}
PARENT = {f"s{n}": f"g{n // 5}" for n in range(SPECIES)} | {
    f"g{n}": f"f{n // 5}" for n in range(GENERA)
}
CHILDREN = {f"g{n}": NAMES["species"][5 * n : 5 * n + 5] for n in range(GENERA)}


@pytest.mark.parametrize(
    "rule",
    [
        "is_a(species, genus)",
        "genus == PARENT[species]",
        "species in CHILDREN[genus]",
        "table([species, genus], pairs)",
    ],
)
def test_a_wide_taxonomy_has_its_exact_posterior(rule):
    knowledge = nm.Knowledge(
        {head: {"classes": names} for head, names in NAMES.items()},
        {"lower": rule, "upper": "is_a(genus, family)"},
        constants={"PARENT": PARENT, "CHILDREN": CHILDREN},
        tables={"pairs": [[name, PARENT[name]] for name in NAMES["species"]]},
        hierarchy=PARENT,
    )
    rng = np.random.default_rng(0)
    logits = {head: rng.normal(size=(3, len(names))) for head, names in NAMES.items()}
    outcome = MostProbable(knowledge).repair(
        nm.Predictions.from_logits(logits, knowledge=knowledge)
    )
    joint = logits["species"] + logits["genus"][:, GENUS] + logits["family"][:, GENUS // 5]
    np.testing.assert_array_equal(outcome.codes["species"], joint.argmax(axis=1))
    np.testing.assert_array_equal(outcome.codes["family"], joint.argmax(axis=1) // 25)
    np.testing.assert_allclose(outcome.confidence, softmax(joint, axis=1).max(axis=1))


@pytest.mark.parametrize(("engine", "rows"), [("diagram", 20_000), ("search", 150)])
def test_a_long_table_joins_other_rules_and_a_missing_given_value(engine, rows):
    rng = np.random.default_rng(0)
    table = np.unique(rng.integers(300, size=(rows, 3)), axis=0)
    heads = {name: {"classes": range(300), "given": name == "c"} for name in "abc"}
    knowledge = nm.Knowledge(
        heads,
        {"listed": "table([a, b, c], rows)", "order": "a < b"},
        tables={"rows": table.tolist()},
    )
    valid = table[table[:, 0] < table[:, 1]]
    logits, facts = dict(zip("ab", rng.normal(size=(2, 2, 300)), strict=True)), [valid[0, 2], None]
    logits["a"][:, valid[0, 0]] = logits["b"][:, valid[0, 1]] = 2
    predictions = nm.Predictions.from_logits(logits, knowledge=knowledge, given={"c": facts})
    outcome = MostProbable(knowledge, engine=engine, time_limit=60).repair(predictions)
    for row, pairs in enumerate(
        [valid[valid[:, 2] == facts[0], :2], np.unique(valid[:, :2], axis=0)]
    ):
        posterior = softmax(logits["a"][row, pairs[:, 0]] + logits["b"][row, pairs[:, 1]])
        assert [outcome.labels[name][row] for name in "ab"] == pairs[posterior.argmax()].tolist()
        if engine == "diagram":
            assert outcome.confidence[row] == pytest.approx(posterior.max())


@pytest.mark.parametrize(("engine", "slots"), [("diagram", 1200), ("search", 120)])
def test_a_pattern_over_a_long_head_is_exact(engine, slots):
    heads = {"base": {"shape": [slots], "classes": "ACGT"}}
    knowledge = nm.Knowledge(heads, {"gene": "matches(['A'] + base[1:], 'ATG([ACGT]{3})*TAA')"})
    gene = list("ATG" + "CAT" * (slots // 3 - 2) + "TAA")
    probs = np.where(np.array(gene)[:, None] == list("ACGT"), 0.97, 0.01)
    probs[-3] = [0.1, 0.5, 0.1, 0.3]
    predictions = nm.Predictions.from_probs([probs], knowledge=knowledge)
    outcome = MostProbable(knowledge, engine=engine).repair(predictions)
    assert outcome.labels["base"].tolist() == [gene]
    if engine == "diagram":
        assert outcome.valid_mass[0] == pytest.approx(0.3 * 0.97**4)
