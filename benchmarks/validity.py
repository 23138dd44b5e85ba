"""How often a verdict or a certificate is false, on populations whose truth is known exactly.

Each trial draws about 1,000 rows from a population of two-slot rows. The correction fixes a share
of the errors, and does its harm where a sample sees it least: in rare classes, in large groups and
on unconfident rows. That harm is set so that the population's metric does not rise at all, or to
half of that for a real gain. The data folder is not used.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from harness import Results, main
from scipy.stats import binom

import neurometa as nm
from neurometa.errors import NeurometaWarning

TRIALS, POWER_TRIALS, DELTA = 1000, 200, 0.05
ROWS, POPULATION, SLOTS = 1000, 200_000, 2
# A method that keeps to delta exactly goes over this once in a thousand runs.
ALLOWED = binom.isf(0.001, TRIALS, DELTA) / TRIALS
PLATEAU, FIXED, ONE_CLASS = 0.9, 0.4, 3


@dataclass(frozen=True)
class Setting:
    name: str
    groups: bool = False
    rare_classes: bool = False
    labels: str = "all"


SETTINGS = [
    Setting("independent rows"),
    Setting("groups", groups=True),
    Setting("rare classes", rare_classes=True),
    Setting("slots labelled at random", labels="random"),
    Setting("confident rows labelled", labels="confident"),
    Setting("groups, rare classes, partial labels", True, True, "random"),
]


class Population:
    def __init__(self, setting: Setting) -> None:
        rng, self.setting = np.random.default_rng(0), setting
        self.classes = 30 if setting.rare_classes else 10
        shares = np.arange(1.0, self.classes + 1) ** (-1.5 if setting.rare_classes else 0)
        self.sizes = np.ones(POPULATION, int)
        if setting.groups:
            self.sizes = np.ceil(rng.lognormal(0.5, 0.9, POPULATION // 3)).astype(int)
        self.starts = np.cumsum(self.sizes) - self.sizes
        group = np.repeat(np.arange(len(self.sizes)), self.sizes)
        shape = len(group), SLOTS

        def chance() -> np.ndarray:
            """Uniform for each slot, and in half the rows the same as in the rest of the group."""
            shared = rng.random((len(self.sizes), SLOTS))[group]
            return np.where(rng.random((len(group), 1)) < 0.5, shared, rng.random(shape))

        self.truth = rng.choice(self.classes, shape, p=shares / shares.sum())
        self.other = (self.truth + rng.integers(1, self.classes, shape)) % self.classes
        self.confidence = rng.uniform(0.3, 1, len(group))
        # Above 0.6 a row's confidence says nothing more, which is the hardest case for a cut.
        row_right = np.minimum(PLATEAU, self.confidence + 0.3)
        is_wrong = chance() > row_right[:, None] ** (1 / SLOTS)
        self.model = np.where(is_wrong, self.other, self.truth)
        self.is_right = ~is_wrong.any(axis=1)
        self.fixed = np.where(chance() < FIXED, self.truth, self.model)
        exposure = self.sizes[group] * np.where(self.confidence < 0.5, 4, 1)
        self.safety = chance() * shares[self.truth] ** 0.5 / exposure[:, None]

    def corrected(self, harm: float) -> np.ndarray:
        return np.where(self.safety < harm, self.other, self.fixed)

    def useless_harm(self, measure: Callable[[np.ndarray, np.ndarray], float]) -> float:
        """The least harm at which the correction gains nothing."""
        before, low, high = measure(self.model, self.truth), 0.0, 1.0
        for _ in range(30):
            middle = (low + high) / 2
            gains = measure(self.corrected(middle), self.truth) > before
            low, high = (middle, high) if gains else (low, middle)
        return high

    def samples(
        self, trials: int, about: int = ROWS
    ) -> Iterator[tuple[np.ndarray, nm.Predictions, np.ndarray]]:
        """The rows drawn, the model's predictions for them, and the labels at hand."""
        for seed in range(trials):
            rng = np.random.default_rng(seed)
            drawn = rng.integers(len(self.sizes), size=round(about / self.sizes.mean()))
            groups = np.repeat(np.arange(len(drawn)), self.sizes[drawn])
            within = np.arange(len(groups)) - np.searchsorted(groups, groups)
            rows = self.starts[drawn][groups] + within
            confidence = np.repeat(self.confidence[rows, None], SLOTS, axis=1)
            missing = {
                "all": np.zeros(confidence.shape, bool),
                "random": rng.random(confidence.shape) < 0.2,
                "confident": confidence < 0.5,
            }[self.setting.labels]
            predictions = nm.Predictions.from_labels(
                self.model[rows],
                confidence ** (1 / SLOTS),
                classes=range(self.classes),
                groups=groups if self.setting.groups else None,
            )
            yield rows, predictions, np.ma.MaskedArray(self.truth[rows], missing)

    def precision_above(self, cut: float) -> float:
        """Cuts on the plateau differ only by the population's own noise, so they count as one."""
        return float(self.is_right[self.confidence >= min(cut, 0.6)].mean())


def of_classes(kind: str, label: int | None, answers: np.ndarray, truth: np.ndarray) -> float:
    hits, answered, actual = (
        np.bincount(each.ravel(), minlength=truth.max() + 1)
        for each in (truth[answers == truth], answers, truth)
    )
    of = {"precision": answered, "recall": actual, "f1": (answered + actual) / 2}[kind]
    return float((hits / of).mean() if label is None else hits[label] / of[label])


def exact(answers: np.ndarray, truth: np.ndarray) -> float:
    return float((answers == truth).all(axis=1).mean())


MEASURES = {
    "exact": exact,
    "accuracy": lambda answers, truth: (answers == truth).mean(),
    "costs": exact,
    **{kind: partial(of_classes, kind, None) for kind in ("recall", "precision", "f1")},
    **{
        f"{kind}:label={ONE_CLASS}": partial(of_classes, kind, ONE_CLASS)
        for kind in ("recall", "f1")
    },
}


def helps(
    population: Population, metric: object, harm: float, trials: int, about: int = ROWS
) -> float:
    corrected, verdicts = population.corrected(harm), []
    for rows, predictions, labels in population.samples(trials, about):
        outcome = nm.Outcome.from_labels(predictions, corrected[rows])
        verdicts.append(nm.audit(predictions, labels, outcome, metric=metric).verdict)
    return verdicts.count("helps") / trials


def cases() -> Iterator[tuple[str, Population, object, float]]:
    for population in map(Population, SETTINGS):
        for name, measure in MEASURES.items():
            metric = nm.Costs(wrong=3, abstain=1) if name == "costs" else name
            harm = population.useless_harm(measure)
            yield f"{population.setting.name}, {name}", population, metric, harm


def useless(data: Path, results: Results) -> None:
    for name, population, metric, harm in cases():
        rate = helps(population, metric, harm, TRIALS)
        results.add(f"{name}: false `helps`", rate, at_most=ALLOWED)


def useful(data: Path, results: Results) -> None:
    for name, population, metric, harm in cases():
        # A thousand rows make too few groups to show a gain of two points.
        trials, about = (
            (POWER_TRIALS // 4, 8 * ROWS) if population.setting.groups else (POWER_TRIALS, ROWS)
        )
        results.add(f"{name}: real gain found", helps(population, metric, harm / 2, trials, about))


def certificates(data: Path, results: Results) -> None:
    for population in map(Population, SETTINGS):
        best, margin = population.precision_above(0.6), 0.15 if population.setting.groups else 0.05
        for what, target in (("just out of reach", best + 1e-3), ("within reach", best - margin)):
            corrector = nm.Corrector(min_precision=target)
            cuts = [
                corrector.fit(predictions, labels).fitted.certificate.cut
                for _, predictions, labels in population.samples(TRIALS)
            ]
            cuts = [cut for cut in cuts if cut is not None]
            false = sum(population.precision_above(cut) < target for cut in cuts)
            name = f"{population.setting.name}, a target {what}"
            results.add(f"{name}: false certificates", false / TRIALS, at_most=ALLOWED)
            if target < best:
                results.add(f"{name}: true certificates", (len(cuts) - false) / TRIALS)


def sequences(data: Path, results: Results) -> None:
    """Most of 200 sequences lose their one error, and a few right ones are ruined outright."""
    true, flawed, ruined = "aaaaabbbbb", "aacaabbbbb", "cccccccccc"

    def scenes(before: list[str], after: list[str]) -> tuple[nm.Predictions, object, nm.Outcome]:
        of_scene = np.arange(len(before)).repeat(len(true))
        rows = nm.Predictions.from_labels([*"".join(before)], classes=[*"abc"], scenes=of_scene)
        return rows, [*true * len(before)], nm.Outcome.from_labels(rows, [*"".join(after)])

    def text(before: list[str], after: list[str]) -> tuple[nm.Predictions, object, nm.Outcome]:
        logprobs = np.tile(np.log([0.6, 0.4]), (len(before), 1))
        rows = nm.Predictions.from_candidates(np.column_stack([before, after]), logprobs)
        return rows, [true] * len(before), nm.Outcome.from_labels(rows, after)

    # What each metric gives the flawed sequence. The true one scores 1, and the ruined one 0.
    cases = [("scenes", scenes, 0), ("segments", scenes, 1 / 2), ("segment_f1", scenes, 1 / 3)]
    for metric, build, score in [*cases, ("characters", text, 0.9)]:
        verdicts = []
        for seed in range(TRIALS):
            is_ruined = np.random.default_rng(seed).random(200) < (1 - score) / (2 - score)
            before, after = np.where(is_ruined, [[true], [ruined]], [[flawed], [true]]).tolist()
            verdicts.append(nm.audit(*build(before, after), metric=metric).verdict)
        rate = verdicts.count("helps") / TRIALS
        results.add(f"200 sequences, {metric}: false `helps`", rate, at_most=ALLOWED)


if __name__ == "__main__":
    warnings.simplefilter("ignore", NeurometaWarning)
    main(__doc__, useless, useful, certificates, sequences)
