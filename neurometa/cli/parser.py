"""The commands and their options. It imports little, so that `--help` is quick."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path

import neurometa

_PURPOSE = "Make a model notice its own mistakes, repair them, and prove that it helped."
_STATUSES = "Exit status: 0 when done, 1 when --require is not met, 2 for bad input."
_OUTPUT = "where to write the outcome: .npz, .csv, .tsv or .parquet"
_TRUSTED = "run any code that the corrector's file holds (only if you trust whoever made it)"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="neurometa", description=_PURPOSE, epilog=_STATUSES)
    parser.add_argument("--version", action="version", version=f"%(prog)s {neurometa.__version__}")
    subparsers = parser.add_subparsers(
        title="commands", dest="command", metavar="COMMAND", required=True
    )
    for name, add_options, job in [
        ("demo", _demo, "Train a small model, repair its mistakes, and show that this helped."),
        ("repair", _repair, "Give each row the most probable labels that satisfy the rules."),
        ("audit", _audit, "Find out, on labelled rows that chose nothing, if a correction helps."),
        ("suggest", _suggest, "Propose rules that the true labels obey, to read and edit."),
        ("apply", _apply, "Run a saved corrector on new predictions."),
        ("review", _review, "Write the rows that a corrector does not accept, to be filled in."),
        ("label", _label, "Read a filled-in review queue, and save the rows with its labels."),
    ]:
        add_options(subparsers.add_parser(name, help=job, description=job, allow_abbrev=False))
    return parser


def _demo(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--report", type=Path, default=Path("report.html"), metavar="R.html", help="(%(default)s)")
    add("--quick", action="store_true", help="train less, on fewer rows")


def _repair(command: ArgumentParser) -> None:
    add = command.add_argument
    _add_predictions(command)
    add("--knowledge", type=Path, required=True, metavar="K", help="the heads and rules, in TOML")
    _add_output(command)
    add("--min-mass", type=float, metavar="P", help="abstain if the rules hold with less than this")
    add("--time-limit", type=float, metavar="S", help="seconds for each row that needs a search")
    add("--jobs", type=_jobs, metavar="N", help="processes for such rows; -1 for one on each core")


def _audit(command: ArgumentParser) -> None:
    add = command.add_argument
    command.epilog = _STATUSES
    _add_predictions(command, with_labels=True)
    add("--knowledge", type=Path, metavar="K", help="the heads and rules, in TOML")
    add("--metric", metavar="M", help="such as exact (the default), accuracy:HEAD or f1:HEAD")
    add(
        "--min-precision",
        type=_precisions,
        metavar="P",
        help="abstain until this is certified: 0.99, or by class, as cat=0.95,dog=0.99",
    )
    add("--per", choices=["row", "group"], help="claim it of the mean row, or the typical group")
    add("--delta", type=float, metavar="D", help="the chance of a false claim (0.05)")
    add("--seed", type=_from(0), metavar="N", help="decides which rows are held out (0)")
    add("--corrector", type=Path, metavar="C.nm", help="check this one, and choose nothing")
    add("--trusted", action="store_true", help=_TRUSTED)
    add(
        "--require",
        choices=["helps", "certified"],
        action="append",
        default=[],
        help="exit with 1 unless this is shown; may be repeated",
    )
    add("--report", type=Path, metavar="R.html", help="write the report here")
    add("--json", type=Path, metavar="R.json", help="write the figures here")
    add("--save", type=Path, metavar="C.nm", help="write the chosen corrector here")


def _suggest(command: ArgumentParser) -> None:
    add = command.add_argument
    _add_predictions(command, with_labels=True)
    add("-o", "--output", type=Path, metavar="K.toml", help="where to write them (the screen)")
    add("--knowledge", type=Path, metavar="K", help="the heads, where the file does not say enough")
    add("--seed", type=_from(0), metavar="N", help="decides the folds that try the rules (0)")


def _apply(command: ArgumentParser) -> None:
    _add_corrector(command)
    _add_output(command)


def _review(command: ArgumentParser) -> None:
    add = command.add_argument
    _add_corrector(command)
    kinds = ".xlsx, .csv, .tsv or .parquet"
    add("-o", "--output", type=Path, required=True, metavar="QUEUE", help=kinds)
    add("--choices", type=_from(1), metavar="N", help="the most answers to offer for a row (3)")
    add("--limit", type=_from(1), metavar="N", help="the most rows to queue")


def _label(command: ArgumentParser) -> None:
    add = command.add_argument
    _add_corrector(command, with_labels=True)
    add("queue", type=Path, metavar="QUEUE", help="what `review` wrote for these predictions")
    add("-o", "--output", type=Path, required=True, metavar="OUT.npz", help="the labelled rows")


def _add_corrector(command: ArgumentParser, with_labels: bool = False) -> None:
    command.add_argument("corrector", type=Path, metavar="C.nm", help="a saved corrector")
    _add_predictions(command, with_labels)
    command.add_argument("--trusted", action="store_true", help=_TRUSTED)


def _add_predictions(command: ArgumentParser, with_labels: bool = False) -> None:
    command.add_argument(
        "predictions",
        type=Path,
        metavar="PREDICTIONS",
        help=".npz, .npy, .pt, CSV, TSV, Parquet, JSON or .xlsx; also gzipped",
    )
    add = command.add_argument_group("reading the predictions").add_argument
    add(
        "--column",
        type=_pair,
        action="append",
        default=[],
        metavar="USUAL=OWN",
        help="name a column, as in label=answer or 'prob_*=score_*'; may be repeated",
    )
    add("--classes", metavar="A,B,C", help="name the classes that the file only numbers")
    add("--model-id", metavar="ID", help="the model that made the predictions")
    add("--separator", metavar="C", help="of a text file (found from the header)")
    add("--encoding", metavar="E", help="of a text file (UTF-8, UTF-16 or Windows-1252)")
    add("--sheet", metavar="NAME", help="of a workbook (the one that holds predictions)")
    add("--form", choices=["logits", "probs", "pred", "ctc"], help="what one bare array holds")
    if with_labels:
        add("--labels", type=Path, metavar="L.npy", help="the true labels for one bare array")


def _add_output(command: ArgumentParser) -> None:
    add = command.add_argument
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=_OUTPUT)
    add("--chunk-rows", type=_from(1), metavar="N", help="rows of a table to hold at a time")


def _pair(text: str) -> tuple[str, str]:
    usual, _, own = text.partition("=")
    if not usual or not own:
        raise ArgumentTypeError(f"expected USUAL=OWN, such as label=answer, not {text!r}")
    return usual, own


def _precisions(text: str) -> float | dict[str, float]:
    pairs = [each.rpartition("=") for each in text.split(",")]
    try:
        by_class = {label.strip(): float(target) for label, _, target in pairs}
    except ValueError:
        by_class = {}
    if len(by_class) < len(pairs) or ("" in by_class and len(pairs) > 1):
        raise ArgumentTypeError(f"expected 0.99, or CLASS=0.99 once each, not {text!r}")
    return by_class.get("", by_class)


def _from(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise ArgumentTypeError(f"expected a whole number, {lowest} or more, not {text!r}")
        return int(text)

    return whole_number


def _jobs(text: str) -> int:
    return -1 if text == "-1" else _from(1)(text)
