"""A function for each command, of the same name. It returns what was required but not met."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from neurometa.auditing import run
from neurometa.auditing.audit import Audit
from neurometa.cli.paths import check_outputs, knowledge_files
from neurometa.core.outcome import STATUSES, Outcome
from neurometa.core.predictions import Predictions
from neurometa.correction.corrector import Corrector
from neurometa.correction.review import read_review, review_queue
from neurometa.errors import InputError
from neurometa.files.options import ReadOptions
from neurometa.files.reading import read_for, stream_for
from neurometa.files.vocabulary import typed
from neurometa.files.writing import write_chunks
from neurometa.knowledge import Head, Knowledge
from neurometa.proof.certificate import Targets
from neurometa.proof.ranking import ranking_of
from neurometa.proof.trial import Terms
from neurometa.reasoners.most_probable import MostProbable
from neurometa.suggestion.suggest import suggest_rules
from neurometa.support.arrays import flat


def demo(options: Namespace) -> None:
    check_outputs([options.report], [])
    from neurometa.cli.demo import run

    run(options.report, options.quick)


def repair(options: Namespace) -> None:
    knowledge = Knowledge.load(options.knowledge)
    check_outputs([options.output], [options.predictions, *knowledge_files(options.knowledge)])
    if not knowledge.rules:
        raise InputError(f"{options.knowledge} has no rules to repair by.")
    settings = _stated(
        min_mass=options.min_mass, time_limit=options.time_limit, n_jobs=options.jobs
    )
    chunks = stream_for({}, options.predictions, knowledge, _reading(options), options.chunk_rows)
    _write(options, MostProbable(knowledge, **settings).repair, chunks)


def apply(options: Namespace) -> None:
    check_outputs([options.output], [options.predictions, options.corrector])
    corrector = Corrector.load(options.corrector, trusted=options.trusted)
    heads, knowledge = corrector.fitted.schema.heads, corrector.knowledge
    chunks = stream_for(
        heads, options.predictions, knowledge, _reading(options), options.chunk_rows
    )
    _write(options, corrector, chunks)


def review(options: Namespace) -> None:
    check_outputs([options.output], [options.predictions, options.corrector])
    if options.output.exists():
        raise InputError(f"Will not overwrite {options.output}, which may hold a reviewer's work.")
    corrector, predictions, _ = _with_corrector(options)
    settings = _stated(choices=options.choices, limit=options.limit)
    queue = review_queue(corrector(predictions), **settings)
    queue.save(options.output)
    print(f"Wrote {options.output}: {len(queue):,} of {len(predictions):,} rows to review.")


def label(options: Namespace) -> None:
    inputs = [options.predictions, options.corrector, options.queue, options.labels]
    check_outputs([options.output], inputs)
    if options.output.suffix.lower() != ".npz":
        raise InputError(f"Cannot write {options.output}: only .npz marks labels as reviewed.")
    _, predictions, known = _with_corrector(options, options.labels)
    labels = read_review(options.queue, predictions, known)
    predictions.save(options.output, labels)
    rows = np.any([~flat(np.ma.getmaskarray(each)).all(axis=1) for each in labels.values()], axis=0)
    print(
        f"Wrote {options.output}: {rows.sum():,} of {len(rows):,} rows have labels. They are no "
        "random sample, so they earn no verdict or certificate."
    )


def audit(options: Namespace) -> str | None:
    knowledge = options.knowledge and Knowledge.load(options.knowledge)
    inputs = [options.predictions, options.labels, options.corrector]
    outputs = [options.report, options.json, options.save]
    check_outputs(outputs, [*inputs, *knowledge_files(options.knowledge)])
    corrector = options.corrector and _to_check_again(options, knowledge)
    min_precision = corrector.min_precision if corrector else options.min_precision
    if "certified" in options.require and min_precision is None:
        raise InputError("`--require certified` needs --min-precision, or a corrector that has it.")

    heads = corrector.fitted.schema.heads if corrector else {}
    knowledge = (corrector and corrector.knowledge) or knowledge
    predictions, labels = _labelled(options, heads, knowledge, "an audit")
    settings = _stated(
        metric=options.metric,
        delta=options.delta,
        per=options.per,
        min_precision=options.min_precision,
        seed=options.seed,
    )
    result = run.audit(predictions, labels, corrector, **settings)

    if options.report:
        result.to_html(options.report)
    if options.json:
        result.to_json(options.json)
    if options.save:
        result.corrector.save(options.save)
    print(result)
    for path in filter(None, outputs):
        print(f"Wrote {path}")
    return _unmet(options.require, result, min_precision)


def suggest(options: Namespace) -> None:
    knowledge = options.knowledge and Knowledge.load(options.knowledge)
    inputs = [options.predictions, options.labels, *knowledge_files(options.knowledge)]
    check_outputs([options.output], inputs)
    predictions, labels = _labelled(options, {}, knowledge, "a suggestion")
    found = suggest_rules(predictions, labels, **_stated(seed=options.seed))
    advice = "To test whether they help, audit other rows with them."
    if not found.rules:
        advice = (
            f"No rule stands out from chance in these {len(predictions):,} rows. Rules tie "
            "several heads, attributes, the characters of a text or the rows of a scene."
        )
    if not options.output:
        print(f"# {advice}\n{found.to_toml()}", end="")
        return
    found.save(options.output)
    for name, rule in found.rules.items():
        print(f"{name}: {rule}")
    print(f"Wrote {options.output}. {advice}")


def _labelled(
    options: Namespace, heads: Mapping[str, Head], knowledge: Knowledge | None, job: str
) -> tuple[Predictions, Any]:
    reading = _reading(options, labels=options.labels)
    predictions, labels = read_for(heads, options.predictions, knowledge, reading)
    if labels is None:
        raise InputError(
            f"{options.predictions} has no true labels, which {job} needs: a `label` column "
            "(or --column label=NAME), HEAD.labels in an .npz file, or --labels beside an .npy."
        )
    return predictions, labels


def _stated(**settings: object) -> dict[str, Any]:
    """The settings that were given, so that the library's defaults hold for the others."""
    return {name: value for name, value in settings.items() if value is not None}


def _reading(options: Namespace, labels: object = None) -> ReadOptions:
    names = options.classes and [name.strip() for name in options.classes.split(",")]
    return ReadOptions(
        columns=dict(options.column) or None,
        classes=typed(names) if names else None,
        model_id=options.model_id,
        separator="\t" if options.separator in ("\\t", "tab") else options.separator,
        encoding=options.encoding,
        sheet=options.sheet,
        form=options.form,
        labels=labels,
    )


def _with_corrector(
    options: Namespace, labels: object = None
) -> tuple[Corrector, Predictions, Any]:
    """The saved corrector, and all the rows as it reads them, with any true labels."""
    corrector = Corrector.load(options.corrector, trusted=options.trusted)
    schema, reading = corrector.fitted.schema, _reading(options, labels)
    predictions, known = read_for(schema.heads, options.predictions, schema.knowledge, reading)
    return corrector, schema.conform(predictions), known


def _to_check_again(options: Namespace, knowledge: Knowledge | None) -> Corrector:
    if options.save or options.min_precision is not None:
        raise InputError(
            "--corrector checks a corrector as it is. To fit one, with --save or "
            "--min-precision, leave --corrector out."
        )
    corrector = Corrector.load(options.corrector, trusted=options.trusted)
    if knowledge and corrector.knowledge and knowledge != corrector.knowledge:
        raise InputError(
            f"{options.corrector} holds other knowledge than {options.knowledge}. "
            "Leave out --knowledge to check it, or --corrector to fit a new one."
        )
    return corrector


def _unmet(required: list[str], result: Audit, min_precision: Targets | None) -> str | None:
    if "helps" in required and result.verdict != "helps":
        return f"Required `helps`, but the verdict is `{result.verdict}`."
    if (
        "certified" in required
        and min_precision is not None
        and not _is_certified(result, min_precision)
    ):
        return f"Required `certified`, but {min_precision} is not certified on these rows."
    return None


def _is_certified(result: Audit, min_precision: Targets) -> bool:
    if result.certificate:
        return result.certificate.certified
    # A saved corrector has its cut already, so there is one claim to test: on all that it accepts.
    # Every class must pass, so their tests need not share delta.
    accepted = ranking_of(result.outcome, result.truth, result.metric, sample=result.sample)
    terms = Terms(result.metric, result.comparison.delta, min_precision)
    targets = terms.targets(result.outcome.predictions) or min_precision
    claims = (
        [(accepted, targets)]
        if isinstance(targets, int | float)
        else [(accepted.of_class(label), target) for label, target in targets.items()]
    )
    return all(rows.p_value(-np.inf, target) <= terms.delta for rows, target in claims)


def _write(
    options: Namespace, correct: Callable[[Predictions], Outcome], chunks: Iterable[Predictions]
) -> None:
    counts = np.zeros(len(STATUSES), dtype=int)

    def outcomes() -> Iterator[Outcome]:
        for outcome in map(correct, chunks):
            counts[:] += np.bincount(outcome.status_codes, minlength=len(STATUSES))
            yield outcome

    write_chunks(options.output, outcomes())
    tally = [f"{count:,} {status}" for status, count in zip(STATUSES, counts, strict=True) if count]
    print(f"Wrote {options.output}: {', '.join(tally) or 'no rows'}.")
