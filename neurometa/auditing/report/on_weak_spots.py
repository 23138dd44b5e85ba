"""The section on where the model fails: classes, slices and clusters of embeddings."""

from collections.abc import Iterator

from neurometa.analysis.weaknesses import WeakSpot
from neurometa.auditing.findings import Findings
from neurometa.auditing.report import wording
from neurometa.auditing.report.page import Card, Gallery, Grid, Section
from neurometa.auditing.report.thumbnails import thumbnail
from neurometa.auditing.report.wording import count, level, percent, row_name

_TITLE = "Where the model fails"
_PICTURED = 3
_CARDS = 3


def sections(audit: Findings) -> Iterator[Section]:
    spots = audit.weak_spots
    if not spots:
        text = "No class, slice or cluster is shown to be worse than the rest."
        yield Section(_TITLE, wording.undefined(spots.reason) if spots.reason else text)
        return
    named = {_name(kind, name, spot): spot for (kind, name), spot in spots.items()}
    rows = [
        [
            name,
            count(s.rows),
            *map(percent, (s.error_rate, s.error_rate_elsewhere, s.share_of_errors)),
        ]
        for name, s in named.items()
    ]
    columns = ["where", "rows", "wrong", "wrong elsewhere", "of all errors"]
    galleries = [
        Gallery(
            f"Errors in {name}",
            [_card(audit, row) for row in spot.examples[:_CARDS]],
            in_text=False,
        )
        for name, spot in list(named.items())[:_PICTURED]
        if audit.images is not None
    ]
    name, worst = next(iter(named.items()))
    yield Section(
        _TITLE,
        f"In {name}, {percent(worst.error_rate)} of the rows are wrong, against "
        f"{percent(worst.error_rate_elsewhere)} elsewhere. Each of these was found on half of the "
        "rows, and confirmed and measured on the other half.",
        [Grid(columns, rows), *galleries],
        f"The list as a whole holds at {level(1 - audit.comparison.delta)} confidence, with the "
        "most excess errors first. Entries may overlap. A cluster is of embeddings, and is named "
        "by the commonest true classes among its errors.",
    )


def _card(audit: Findings, row: int) -> Card:
    predictions, truth = audit.all_rows
    true = truth[row : row + 1].labels
    lines = [
        f"labelled {true[name][0]}, predicted {predictions[row].labels[name][0]}"
        for name in audit.heads
        if name in predictions.heads and not predictions.heads[name].shape
    ]
    return Card(row_name(audit, row), lines, thumbnail(audit.images, row))


def _name(kind: str, name: str, spot: WeakSpot) -> str:
    has_classes = kind == "cluster" and spot.classes
    return f"{kind} {name}" + (f" ({', '.join(spot.classes)})" if has_classes else "")
