"""Learning a class that neither the model nor the knowledge has (Huang et al. 2023)."""

import copy
import warnings
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from neurometa.cues.pyod_adapter import PyOD
from neurometa.errors import InputError, NeurometaWarning, suggest
from neurometa.knowledge import Head, Knowledge
from neurometa.knowledge.heads import MISSING, UNDECLARED, ClassValue, distinct_values
from neurometa.learning.abduction.explanations import Arrays, RuleExplainer
from neurometa.learning.concepts.induction import Inducer
from neurometa.learning.concepts.naming import best_match, entities
from neurometa.learning.concepts.novelty import novel_groups
from neurometa.learning.concepts.outputs import embedded, output_layer, select_outputs
from neurometa.learning.concepts.refinement import Refinement
from neurometa.learning.concepts.revision import revised, rule_names, unused_names
from neurometa.learning.concepts.space import Hypothesis, Relation, Space
from neurometa.learning.concepts.vocabulary import Vocabulary
from neurometa.learning.schedule import Schedule
from neurometa.learning.slot_inputs import SlotInputs, as_tensor, labelled_items, shared_head
from neurometa.support.arrays import Array
from neurometa.support.isolation import with_gradients
from neurometa.support.options import require_count

# The cue is fitted on no more inputs than this, since most detectors search them for neighbours.
_REFERENCES = 4000


@dataclass(frozen=True)
class Concept:
    """A new class of the scored heads, or with `is_result`, a new class of the target."""

    value: ClassValue
    """What the new knowledge calls it."""
    name: Any
    """The matching node of the graph, or None."""
    rules: tuple[str, ...]
    """The names of the rules learned about it."""
    relations: frozenset[Relation]
    is_result: bool


@dataclass
class ConceptLearner:
    """Finds new classes in rows of which only the result is known, and learns their rules.

    Args:
        model: A classifier of single inputs, trained on the known classes. It is left as it is.
        knowledge: The old rules. Every head must declare its classes.
        space: What the new rules may say.
        graph: A networkx graph whose edges have a `relation`, to name concepts from.
        cue: What flags unfamiliar embeddings. By default, PyOD's local outlier factor.
        false_alarms: The share of familiar inputs on which the cue may fire.
        clusters: How many groups the flagged inputs are split into, and so the most new classes.
        price: How many rows each condition of a rule must explain to be worth having.
        rounds: How many times to learn rules, abduce labels and retrain.

    After `fit` there are `model_`, `knowledge_`, `concepts_`, and `specialised_`, which gives for
    each rule that gave way the new rules that it gave way to.

    Examples:
        >>> learner = nm.learning.ConceptLearner(model, knowledge, space)  # doctest: +SKIP
        >>> learner.fit(inputs, results, labelled=known, held_out=more).concepts_  # doctest: +SKIP
    """

    model: nn.Module
    knowledge: Knowledge
    space: Space
    graph: Any = None
    _: KW_ONLY
    cue: Any = None
    false_alarms: float = 0.05
    clusters: int = 8
    price: int = 3
    rounds: int = 2
    schedule: Schedule = field(default_factory=lambda: Schedule(1, 128))
    model_: nn.Module | None = field(default=None, init=False, repr=False)
    knowledge_: Knowledge | None = field(default=None, init=False, repr=False)
    concepts_: list[Concept] | None = field(default=None, init=False, repr=False)
    specialised_: dict[str, list[str]] | None = field(default=None, init=False, repr=False)

    @with_gradients()
    def fit(
        self, inputs: Any, given: Any, *, labelled: Any, held_out: Any, present: Any = None
    ) -> Self:
        """`inputs`, `given` and `present` are as for `AbductiveLearner`.

        `labelled` is a pair, single inputs of the known classes and those classes. `held_out` is
        more such inputs, without labels, that the model was not trained on.
        """
        head, explainer = self._checked_head(), RuleExplainer(self.knowledge)
        slots, facts = SlotInputs.of(inputs, explainer.heads, present), explainer.facts(given)
        slots.require_rows(facts)
        examples, known = labelled_items(labelled, head, slots.items), len(head.classes)
        lookup, results = self._entities(), self._new_results(facts)
        self._check_conclusions(results)
        model = copy.deepcopy(self.model)
        groups, parents = self._candidates(model, slots, examples, as_tensor(held_out), known)
        classes = unused_names("new", len(groups), head.classes)
        vocabulary = Vocabulary(self.knowledge, self.space.target, classes, results)

        layer, rules = output_layer(model, known), list[Hypothesis]()
        alive = list(range(known, known + len(groups)))
        if groups or results:
            select_outputs(layer, [*range(known), *parents])
            inducer = Inducer(vocabulary, self.space, self.price)
            loop = Refinement(model, inducer, slots, facts, examples, self.schedule, known, alive)
            rules, alive = self._refine(loop, vocabulary, groups), loop.alive
            select_outputs(layer, [*range(known), *alive])
        if groups and not alive:
            warnings.warn(
                f"{sum(map(len, groups)):,} inputs are unfamiliar, but known classes explain their "
                "rows as well as any rules in the space. Either they are a new style of those, or "
                "the space cannot state all their results.",
                NeurometaWarning,
                stacklevel=2,
            )
        if not alive and not results:
            self.model_, self.knowledge_ = copy.deepcopy(self.model), self.knowledge
            self.concepts_, self.specialised_ = [], {}
            return self
        self.model_ = model
        self._conclude(
            replace(vocabulary, classes=[classes[c - known] for c in alive]), rules, lookup
        )
        return self

    def _checked_head(self) -> Head:
        heads, target = self.knowledge.heads, self.space.target
        for name in ("clusters", "price", "rounds"):
            require_count(name, getattr(self, name))
        given = [name for name, head in heads.items() if head.kind == "given" and not head.shape]
        if target not in given:
            raise InputError(
                f"The target {target!r} must be a given head of one slot. {suggest(target, given)}"
            )
        for name in (name for name, head in heads.items() if not head.classes):
            raise InputError(f"Head {name!r} must declare its classes, to tell new ones from them.")
        return shared_head(self.knowledge)

    def _check_conclusions(self, new_results: list[ClassValue]) -> None:
        results = [*self.knowledge.heads[self.space.target].classes, *new_results]
        for value in (value for value in self.space.conclusions or () if value not in results):
            raise InputError(f"The conclusion {value!r} is no result. {suggest(value, results)}")

    def _entities(self) -> dict[Any, set[Relation]]:
        kinds = {each.relation[1] for each in self.space.conditions if each.relation}
        return {} if self.graph is None else entities(self.graph, kinds)

    def _new_results(self, facts: Arrays) -> list[ClassValue]:
        """The target's values that the knowledge does not declare. All else must be declared."""
        for name, values in facts.items():
            head = self.knowledge.heads[name]
            codes = head.lookup(values)
            head.refuse(
                values, codes == MISSING if name == self.space.target else codes < 0, "`given`"
            )
        head, values = self.knowledge.heads[self.space.target], facts[self.space.target]
        return distinct_values(values[head.lookup(values) == UNDECLARED])

    def _candidates(
        self,
        model: nn.Module,
        slots: SlotInputs,
        examples: tuple[Tensor, Array],
        held_out: Tensor,
        known: int,
    ) -> tuple[list[Array], list[int]]:
        """Groups of unfamiliar items, and the known class that each is most often taken for."""
        from pyod.models.lof import LOF

        if not (len(examples[1]) and len(held_out)):
            raise InputError("`labelled` and `held_out` both need inputs of the known classes.")
        if not len(slots.items):
            return [], []
        seed = self.schedule.seed
        some = np.random.default_rng(seed).permutation(len(examples[1]))[:_REFERENCES]
        stream = embedded(model, slots.items, known)
        groups = novel_groups(
            PyOD(LOF()) if self.cue is None else self.cue,
            (embedded(model, examples[0][some], known), examples[1][some]),
            embedded(model, held_out, known),
            stream,
            self.false_alarms,
            self.clusters,
            seed,
        )
        return groups, [int(np.bincount(stream.codes()[group]).argmax()) for group in groups]

    def _refine(
        self, loop: Refinement, vocabulary: Vocabulary, groups: list[Array]
    ) -> list[Hypothesis]:
        seeds = np.full(len(loop.slots.items), -1)
        for code, group in zip(loop.alive, groups, strict=True):
            seeds[group] = code
        if groups:
            loop.retrain(seeds)
        logits, theory = loop.induce()
        for rounds_left in reversed(range(self.rounds)):
            if not loop.alive and not vocabulary.results:
                break
            codes = loop.abduce(logits, revised(vocabulary, theory.rules).knowledge)
            if loop.alive and rounds_left:
                # Inputs of a new class that still pass for an old one would hold it back.
                codes[(codes < loop.known) & (seeds < 0)] = -1
            loop.retrain(codes)
            logits, theory = loop.induce()
        return theory.rules

    def _conclude(
        self, vocabulary: Vocabulary, rules: list[Hypothesis], lookup: dict[Any, set[Relation]]
    ) -> None:
        """Name the concepts, and write the new knowledge under those names."""
        old = shared_head(self.knowledge).classes
        taken = [*old, *self.knowledge.heads[self.space.target].classes]
        own = [(c, [rule.mentions(c) for rule in rules], False) for c in vocabulary.classes]
        own += [(r, [rule.conclusion == r for rule in rules], True) for r in vocabulary.results]
        unnamed = iter(unused_names("new", len(vocabulary.classes), old))
        added = rule_names(vocabulary, rules)
        names, self.concepts_ = {}, []
        for value, marks, is_result in own:
            about = np.flatnonzero(marks).tolist()
            relations = {r for at in about for atom in rules[at].body if (r := atom.relation())}
            name = best_match(relations, lookup, taken)
            taken.append(name)
            if not is_result:
                usable = name if isinstance(name, int | str) else str(name)
                names[value] = next(unnamed) if name is None else usable
                value = names[value]
            elif not about:
                message = f"No rule in the space explains the new result {value!r}."
                warnings.warn(message, NeurometaWarning, stacklevel=3)
            learned = tuple(added[at] for at in about)
            self.concepts_.append(Concept(value, name, learned, frozenset(relations), is_result))
        self.knowledge_, self.specialised_ = revised(replace(vocabulary, names=names), rules)
