"""Line and scatter charts: their data, and where it falls on the page. The template draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from neurometa.support.arrays import Array

_MOST_POINTS = 300
_TICKS = 5


@dataclass(frozen=True, eq=False)
class Series:
    """`labels` name the points, when the pointer rests on them."""

    name: str
    x: Any
    y: Any
    style: Literal["line", "dashed", "points", "joined"] = "line"
    labels: Sequence[str] = ()


class Axis(NamedTuple):
    """Round values, and the pixels at which the first and the last of them lie."""

    ticks: Array
    start: int
    end: int
    percent: bool

    def at(self, values: Any) -> Array:
        return np.asarray(np.interp(values, self.ticks[[0, -1]], [self.start, self.end]).round(1))

    @property
    def marks(self) -> list[tuple[float, str]]:
        names = (f"{100 * tick:g}%" if self.percent else f"{tick:g}" for tick in self.ticks)
        signed = (name.replace("-", "−") for name in names)
        return list(zip(self.at(self.ticks).tolist(), signed, strict=True))


@dataclass(frozen=True, eq=False)
class Chart:
    """`diagonal` draws y = x. `percent` says, for x and for y, whether the values are shares."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    diagonal: bool = False
    percent: tuple[bool, bool] = (True, True)
    kind: ClassVar[str] = "chart"

    @cached_property
    def x(self) -> Axis:
        return Axis(self._ticks("x"), 62, 424, self.percent[0])

    @cached_property
    def y(self) -> Axis:
        return Axis(self._ticks("y"), 218, 12, self.percent[1])

    def points(self, series: Series) -> list[tuple[float, float, str]]:
        """The pixels and the label of each point. Long lines are thinned."""
        x, y = np.asarray(series.x, dtype=float), np.asarray(series.y, dtype=float)
        drawn = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        if series.style != "points" and len(drawn) > _MOST_POINTS:
            drawn = drawn[np.linspace(0, len(drawn) - 1, _MOST_POINTS).round().astype(int)]
        labels = [series.labels[n] if series.labels else series.name for n in drawn.tolist()]
        pixels = self.x.at(x[drawn]).tolist(), self.y.at(y[drawn]).tolist()
        return list(zip(*pixels, labels, strict=True))

    def _ticks(self, coordinate: str) -> Array:
        coordinates = "xy" if self.diagonal else coordinate
        values = np.hstack([[], *(getattr(each, c) for each in self.series for c in coordinates)])
        return _round_ticks(values[np.isfinite(values)])


def _round_ticks(values: Array) -> Array:
    low, high = (values.min(), values.max()) if len(values) else (0, 1)
    span = high - low if high - low > 1e-9 else max(abs(high), 0.05)
    unit = 10.0 ** math.floor(math.log10(span / _TICKS))
    step = next(unit * size for size in (1, 2, 2.5, 5, 10) if span / _TICKS <= unit * size * 1.001)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    return np.asarray((np.arange(first, max(last, first + 1) + 1) * step).round(12))
