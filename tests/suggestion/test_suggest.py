import re
import tomllib

import numpy as np
import pytest

import neurometa as nm
from neurometa.core.predictions import labelled
from neurometa.core.violations import broken_rules
from neurometa.errors import InputError, RuleError
from neurometa.reasoners import MostProbable
from neurometa.suggestion.patterns import pattern_of

FINE, COARSE = [f"f{n}" for n in range(12)], ["ant", "bee", "cow"]


def noisy(rng, codes, classes, strength=2.0):
    return rng.normal(size=(*codes.shape, classes)) + strength * np.eye(classes)[codes]


def scored(rng, truth, sizes, **options):
    logits = {name: noisy(rng, truth[name], size) for name, size in sizes.items()}
    return nm.Predictions.from_logits(logits, **options)


def two_levels(seed, rows=1500, slips=0.0, **options):
    rng = np.random.default_rng(seed)
    fine = rng.integers(12, size=rows)
    coarse = np.where(rng.random(rows) < slips, rng.integers(3, size=rows), fine // 4)
    truth = {"fine": fine, "coarse": coarse}
    return scored(rng, truth, {"fine": 12, "coarse": 3}, **options), truth


def broken(knowledge, predictions, labels):
    predictions, truth = labelled(predictions.with_knowledge(knowledge), labels)
    return broken_rules(predictions, truth.codes)


def sources(knowledge):
    return [rule.source for rule in knowledge.rules.values()]


def accuracy(outcome, truth, head):
    return np.mean(outcome.codes[head] == truth[head])


def gain(knowledge, predictions, truth, head):
    before = np.mean(predictions.codes(head) == truth[head])
    return accuracy(MostProbable(knowledge).repair(predictions), truth, head) - before


def test_named_levels_give_their_hierarchy():
    knowledge = nm.suggest_rules(*two_levels(0, classes={"fine": FINE, "coarse": COARSE}))
    assert set(knowledge.hierarchy.edges) == {(f"f{n}", COARSE[n // 4]) for n in range(12)}
    [rule] = knowledge.rules.values()
    assert (rule.source, rule.is_hard, rule.support) == ("is_a(fine, coarse)", True, 1500)
    assert rule.break_chance == pytest.approx(1 / 1502, rel=0.02)
    assert "support 1500" in str(knowledge)


def test_numbered_levels_give_a_table_since_their_names_collide():
    knowledge = nm.suggest_rules(*two_levels(0))
    assert knowledge.tables["fine_with_coarse"].rows == tuple((n, n // 4) for n in range(12))
    assert gain(knowledge, *two_levels(1), "fine") > 0.03


def test_slips_in_the_labels_make_the_rule_soft_and_stay_out_of_it():
    knowledge = nm.suggest_rules(*two_levels(0, 3000, slips=0.06))
    [rule] = knowledge.rules.values()
    assert len(knowledge.tables["fine_with_coarse"].rows) == 12
    # A slip lands in another family two times in three, and each of those has half the odds.
    assert rule.weight == pytest.approx(np.log(0.96 / 0.02), abs=0.5)
    on_new_rows = broken(knowledge, *two_levels(1, 20_000, slips=0.06))[rule.name].mean()
    assert rule.break_chance == pytest.approx(on_new_rows, abs=0.01)


def test_the_break_chance_of_a_table_is_that_of_new_rows():
    """Its own rows never break it, although many of its rare pairs are yet to be seen."""

    def draw(seed, rows):
        rng = np.random.default_rng(seed)
        a = rng.integers(10, size=rows)
        truth = {"a": a, "b": (3 * a + rng.geometric(0.55, rows)) % 30}
        return scored(rng, truth, {"a": 10, "b": 30}), truth

    knowledge = nm.suggest_rules(*draw(0, 600))
    [rule] = knowledge.rules.values()
    assert not rule.is_hard
    on_new_rows = broken(knowledge, *draw(1, 20_000))[rule.name].mean()
    assert on_new_rows / 2 < rule.break_chance < on_new_rows * 2


def test_few_rows_make_no_hard_rule():
    [rule] = nm.suggest_rules(*two_levels(0, 80)).rules.values()
    assert rule.weight > 0


def test_a_class_that_no_row_has_stays_possible():
    predictions, truth = two_levels(0)
    kept = truth["fine"] != 5
    knowledge = nm.suggest_rules(predictions[kept], {n: v[kept] for n, v in truth.items()})
    assert not broken(knowledge, predictions, truth)["fine_fits_coarse"].any()


@pytest.mark.parametrize(
    "classes",
    [
        {"coarse": [False, True, "other"]},
        {"fine": ["", 'a"b', "x\ny", *FINE[3:]], "coarse": ["f3", "b\\", "7"]},
        {"coarse": ["", "1", "2"]},
    ],
)
def test_awkward_class_names(classes):
    predictions, truth = two_levels(0, classes=classes)
    names = {name: head.values[truth[name]] for name, head in predictions.heads.items()}
    knowledge = nm.Knowledge(**tomllib.loads(nm.suggest_rules(predictions, names).to_toml()))
    assert not broken(knowledge, predictions, names)["fine_fits_coarse"].any()
    assert broken(knowledge, predictions, predictions.labels)["fine_fits_coarse"].any()


def test_three_levels_need_two_rules():
    rng = np.random.default_rng(0)
    leaf = rng.integers(16, size=1500)
    truth = {"top": leaf // 8, "leaf": leaf, "middle": leaf // 2}
    predictions = scored(rng, truth, {"top": 2, "leaf": 16, "middle": 8})
    rules = nm.suggest_rules(predictions, truth).rules
    assert len(rules) == 2
    assert "leaf_fits_middle" in rules


def test_a_given_head_narrows_a_label_and_a_new_value_is_free():
    rng = np.random.default_rng(0)
    site = rng.integers(3, size=900)
    truth = {"bird": 2 * site + rng.integers(2, size=900)}
    sites = np.array(["fen", "moor", "wood"])[site]
    knowledge = nm.suggest_rules(scored(rng, truth, {"bird": 6}, given={"site": sites}), truth)
    new = nm.Predictions.from_logits(
        {"bird": [[0, 1, 0, 0, 0, 2]] * 2}, given={"site": ["fen", "shore"]}
    )
    assert MostProbable(knowledge).repair(new).codes["bird"].tolist() == [1, 5]


def test_bare_labels_and_missing_truth():
    predictions, truth = two_levels(0)
    bare = nm.Predictions.from_labels(dict(predictions.labels))
    truth["coarse"] = np.ma.masked_where(np.arange(1500) % 3 == 0, truth["coarse"])
    [rule] = nm.suggest_rules(bare, truth).rules.values()
    assert rule.support == 1000


def attributes(seed, rows=2000):
    rng = np.random.default_rng(seed)
    kind, colour = rng.integers(5, size=rows), rng.integers(3, size=rows)
    columns = {
        "beagle": kind == 0,
        "dog": kind <= 1,
        "animal": kind <= 3,
        "cat": kind == 2,
        **{name: colour == n for n, name in enumerate(["red", "green", "it's blue"])},
        "blurred": rng.random(rows) < 0.3,
    }
    truth = np.column_stack(list(columns.values()))
    knowledge = nm.Knowledge({"tag": {"multilabel": list(columns)}})
    logits = 2 * rng.normal(size=truth.shape) + np.where(truth, 2, -2)
    return nm.Predictions.from_logits(logits, knowledge=knowledge), {"tag": truth}


def test_attributes_give_the_fewest_implications_and_exclusions():
    knowledge = nm.suggest_rules(*attributes(0))
    assert set(sources(knowledge)) == {
        "implies(tag['beagle'], tag['dog'])",
        "implies(tag['dog'], tag['animal'])",
        "implies(tag['cat'], tag['animal'])",
        "at_most(1, [tag['dog'], tag['cat']])",
        "exactly(1, [tag['red'], tag['green'], tag[\"it's blue\"]])",
    }
    assert gain(knowledge, *attributes(1), "tag") > 0.02


def test_attributes_with_slips_get_weights_and_may_be_given():
    predictions, truth = attributes(0, 4000)
    labels = truth["tag"] ^ (np.random.default_rng(0).random((4000, 8)) < 0.01)
    names = predictions.head().attributes
    knowledge = nm.Knowledge(
        {"tag": {"multilabel": names[1:]}, "facts": {"multilabel": names[:1], "given": True}}
    )
    predictions = nm.Predictions.from_logits(
        predictions.logits()[:, 1:], knowledge=knowledge, given={"facts": labels[:, :1]}
    )
    rules = nm.suggest_rules(predictions, labels[:, 1:]).rules
    assert rules["beagle_implies_dog"].source == "implies(facts['beagle'], tag['dog'])"
    assert all(1 < rule.weight < 8 for rule in rules.values())
    slips = np.mean(labels[:, 0] & ~labels[:, 1])
    assert rules["beagle_implies_dog"].break_chance == pytest.approx(slips, rel=0.05)


def videos(seed, labels_of, classes, scenes=120):
    rng = np.random.default_rng(seed)
    parts = [labels_of(rng) for _ in range(scenes)]
    ids = np.repeat(np.arange(scenes), [len(part) for part in parts])
    mixed = rng.permutation(len(ids))
    truth = {"y": np.concatenate(parts)[mixed]}
    return scored(rng, truth, {"y": classes}, scenes=ids[mixed], order=mixed), truth


@pytest.mark.parametrize(
    ("labels_of", "expected"),
    [
        (lambda rng: np.full(4, rng.integers(6)), ["same(y)"]),
        (lambda rng: rng.permutation(6)[:5], ["distinct(y)"]),
        (lambda rng: rng.permutation([0, 0, 0, 1, 2, 3, 4, 5]), ["distinct(y, y_once)"]),
        (lambda rng: (rng.integers(6) + np.arange(20)) % 6, ["table([previous(y), y], y_steps)"]),
        (
            lambda rng: np.repeat(np.arange(7) % 6, rng.integers(5, 15, size=7)),
            ["y == previous(y) or table([previous(y), y], y_steps)", "y == previous(y)"],
        ),
    ],
)
def test_scenes(labels_of, expected):
    knowledge = nm.suggest_rules(*videos(0, labels_of, 6))
    assert sources(knowledge) == expected
    predictions, truth = videos(1, labels_of, 6)
    faults = broken(knowledge, predictions, truth)
    assert not any(faults[name].any() for name in faults if name != "steady_y")
    assert gain(knowledge, predictions, truth, "y") > 0.03


def test_few_scenes_make_no_hard_rule():
    knowledge = nm.suggest_rules(*videos(0, lambda rng: np.full(200, rng.integers(6)), 6, 12))
    assert sources(knowledge) == ["y == previous(y)"]
    assert knowledge.rules["steady_y"].weight > 2


def test_one_long_scene_is_enough():
    labels_of = lambda rng: np.repeat(rng.integers(6, size=60), 10)  # noqa: E731
    assert sources(nm.suggest_rules(*videos(0, labels_of, 6, 1))) == ["y == previous(y)"]


def spelt(words, classes, pad=None, **options):
    head = {"shape": [max(map(len, words))], "classes": classes} | ({"pad": pad} if pad else {})
    knowledge = nm.Knowledge(
        {"code": head} | {n: {"given": True} for n in options.get("given", ())}
    )
    return nm.Predictions.from_labels({"code": words}, knowledge=knowledge, **options), words


def words_of(rng, *pools):
    return ["".join(rng.choice(list(pool)) for pool in pools) for _ in range(300)]


def test_slots_that_spell_text_give_their_pattern():
    rng = np.random.default_rng(0)
    form = ["ABCDEFG", "ABCDEFG", ".", *["0123456789"] * 3]
    words = words_of(rng, *form) + words_of(rng, *form[:-1])
    knowledge = nm.suggest_rules(*spelt(words, "ABCDEFG.0123456789_", "_"))
    assert sources(knowledge) == [r"matches(code, '[A-Z]{2}\\.[0-9]{2,3}')"]
    assert not broken(knowledge, *spelt(words, "ABCDEFG.0123456789_", "_"))["code_format"].any()


def test_a_given_head_chooses_the_pattern():
    rng = np.random.default_rng(0)
    form = ["ABCDEFG"] * 3 + ["0123456789"] * 2
    words, given = words_of(rng, *form) + words_of(rng, *form[::-1]), ["br"] * 300 + ["eu"] * 300
    knowledge = nm.suggest_rules(*spelt(words, "ABCDEFG0123456789", given={"region": given}))
    assert sources(knowledge) == [
        "implies(region == 'br', matches(code, '[A-Z]{3}[0-9]{2}'))",
        "implies(region == 'eu', matches(code, '[0-9]{2}[A-Z]{3}'))",
    ]


@pytest.mark.parametrize("rule", ["luhn(digit)", nm.rules.ean("digit", 8)])
def test_check_digits(rule):
    heads = {"digit": {"shape": [8], "classes": range(10)}}
    predictions, truth = nm.testing.example(nm.Knowledge(heads, {"check": rule}), rows=300)
    assert sources(nm.suggest_rules(predictions, truth)) == [rule]


def test_words_that_recur_give_their_list():
    words = ["cab", "bad", "fee", "ace", "dab", "fed"] * 40
    knowledge = nm.suggest_rules(*spelt(words, "abcdef"))
    assert knowledge.tables["code_words"].rows == tuple((word,) for word in sorted(set(words)))


@pytest.mark.parametrize("mark", [*"\\.^$*+?{}[]|()-' é\""])
def test_marks_in_a_pattern_stand_for_themselves(mark):
    pattern = pattern_of([f"a{mark}1", f"b{mark}{mark}22"])
    assert re.fullmatch(pattern, f"z{mark}09")
    assert not re.fullmatch(pattern, "zQ09")


@pytest.mark.parametrize("grouped", [False, True])
def test_independent_labels_give_no_rules(grouped):
    """Grouped, each row comes ten times over, which must not pass for evidence."""
    heads = {
        "a": {"classes": range(20)},
        "b": {"classes": range(5)},
        "tag": {"multilabel": list("pqrstuvw")},
        "digit": {"shape": [4], "classes": range(10)},
    }
    found = 0
    for seed in range(25):
        rng = np.random.default_rng(seed)
        rows = np.repeat(np.arange(40), 10) if grouped else np.arange(400)
        truth = {
            "a": rng.choice(20, 400, p=rng.dirichlet(np.ones(20)))[rows],
            "b": rng.integers(5, size=400)[rows],
            "tag": (rng.random((400, 8)) < rng.random(8))[rows],
            "digit": rng.integers(10, size=(400, 4))[rows],
        }
        placed = {"groups": rows} if grouped else {"scenes": rows // 5}
        predictions = nm.Predictions.from_labels(truth, knowledge=nm.Knowledge(heads), **placed)
        found += bool(nm.suggest_rules(predictions, truth).rules)
    assert found <= 1


def test_suggestions_are_saved_whole_and_short(tmp_path):
    for case in (two_levels(0, slips=0.05), two_levels(0, classes={"fine": FINE}), attributes(0)):
        knowledge = nm.suggest_rules(*case)
        knowledge.save(tmp_path / "k.toml")
        assert nm.Knowledge.load(tmp_path / "k.toml") == knowledge
        assert nm.Knowledge(**tomllib.loads(knowledge.to_toml())) == knowledge
        assert len(knowledge.to_toml().splitlines()) < 20


def test_too_little_to_go_on():
    predictions, truth = two_levels(0, 1)
    assert not nm.suggest_rules(predictions, truth).rules
    with pytest.raises(InputError, match="No row has a true label"):
        nm.suggest_rules(predictions, {"fine": [None]})
    with pytest.raises(InputError, match="takes Predictions"):
        nm.suggest_rules(np.zeros((3, 2)), [0, 1, 0])


@pytest.mark.parametrize("key", ["support", "break_chance"])
def test_the_figures_of_a_rule_are_checked(key):
    with pytest.raises(RuleError, match=key):
        nm.Knowledge(rules={"r": {"rule": "a == b", key: -1}})
