"""Saving a controller without its models, and handing those back to it when it is loaded."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurometa.control.cascade.router import Router
from neurometa.control.shared.modes import Mode, checked_modes
from neurometa.core.contracts import name_of, offers
from neurometa.core.predictions import Predictions
from neurometa.core.scores.labels import Labels
from neurometa.correction.schema import Schema
from neurometa.errors import InputError


@dataclass(frozen=True)
class Outline:
    """What a file keeps of a mode: enough to know it again, and the parts that were fitted."""

    traits: Mapping[str, Any]
    fitted: list[Any]
    """What it runs, then its cues. None for each that has nothing to fit."""

    @classmethod
    def of(cls, mode: Mode) -> "Outline":
        traits = {
            "kind": name_of(mode.run) if mode.is_reasoner else "model",
            "cost": mode.cost,
            "reads": mode.reads,
            "cues": [name_of(cue) for cue in mode.cues],
        }
        # A model's own `fit`, if it has one, is not the controller's to call.
        parts = [mode.run if mode.is_reasoner else None, *mode.cues]
        return cls(traits, [part if offers(part, "fit") else None for part in parts])

    def filled(self, name: str, mode: Mode) -> Mode:
        for trait, value in Outline.of(mode).traits.items():
            if value != self.traits[trait]:
                raise InputError(
                    f"The controller was fitted with {trait}={self.traits[trait]!r} for mode "
                    f"{name!r}, not {value!r}. Hand back the same modes, or fit it again."
                )
        parts: list[Any] = [mode.run, *mode.cues]
        pairs = zip(self.fitted, parts, strict=True)
        run, *cues = (given if fitted is None else fitted for fitted, given in pairs)
        return replace(mode, run=run, cues=cues)


def hollowed(router: Router) -> Router:
    """The router as plain data, for a file. It cannot run until it is `filled`."""
    stand_ins: dict[str, Any] = {
        "modes": {name: Outline.of(mode) for name, mode in router.modes.items()},
        "blank": Schema.of(router.blank),
        "describe": router.describe is not None,
    }
    return replace(router, **stand_ins)


def filled(hollow: Any, modes: Mapping[str, Mode], features: Callable[[Any], Any] | None) -> Router:
    modes, schema = checked_modes(modes), hollow.blank
    if modes.keys() != hollow.modes.keys():
        raise InputError(
            f"The controller was fitted with the modes {list(hollow.modes)}, not {list(modes)}."
        )
    if hollow.describe != (features is not None):
        advice = "pass the same function" if hollow.describe else "leave them out"
        how = "with" if hollow.describe else "without"
        raise InputError(f"The controller was fitted {how} `features`: {advice}.")
    no_rows = {
        name: Labels(head, np.empty((0, *head.shape), head.code_type), None)
        for name, head in schema.heads.items()
    }
    router: Router = replace(
        hollow,
        modes={name: outline.filled(name, modes[name]) for name, outline in hollow.modes.items()},
        blank=Predictions(no_rows, knowledge=schema.knowledge),
        describe=features,
    )
    return router
