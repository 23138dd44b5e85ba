"""Pictures of scenes: their data, in the units of the drawing. The template draws them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

WIDTH = 860
"""Of a timeline's bands."""


class Span(NamedTuple):
    """A run of one class. `note` shows when the pointer rests on it."""

    start: float
    width: float
    colour: str
    note: str


class Timeline(NamedTuple):
    title: str
    bands: Mapping[str, Sequence[Span]]


@dataclass(frozen=True)
class Timelines:
    """`legend` has the colour of each class that is drawn."""

    scenes: Sequence[Timeline]
    legend: Sequence[tuple[str, str]]
    kind: ClassVar[str] = "timelines"


class Box(NamedTuple):
    """`tone` is a verdict, or `wrong` for a box that stays so."""

    x: float
    y: float
    width: float
    height: float
    tone: str
    label: str
    note: str


class Picture(NamedTuple):
    """`frame` is the x, y, width and height shown. `image` is a data URL that fills it."""

    title: str
    frame: tuple[float, float, float, float]
    image: str | None
    boxes: Sequence[Box]


@dataclass(frozen=True)
class Pictures:
    scenes: Sequence[Picture]
    kind: ClassVar[str] = "pictures"


def colour(number: int) -> str:
    """Hues a golden angle apart, in three shades, so that the first dozen are easy to tell."""
    return f"hsl({(212 + 137.5 * number) % 360:.0f} 62% {(46, 62, 76)[number % 3]}%)"
