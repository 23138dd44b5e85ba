"""Control: what to spend compute, labels and trust on, and when to stop trusting.

Names load when they are first used, so that Flower and torch are only imported for those who need
them.
"""

from typing import TYPE_CHECKING

from neurometa.support.lazy import lazy_names

if TYPE_CHECKING:
    from neurometa.control.active import ActiveLearner as ActiveLearner
    from neurometa.control.controller import Controller as Controller
    from neurometa.control.drift import DriftMonitor as DriftMonitor
    from neurometa.control.fine_tuning import fine_tune as fine_tune
    from neurometa.control.flower import LegacyTrustStrategy as LegacyTrustStrategy
    from neurometa.control.flower import TrustStrategy as TrustStrategy
    from neurometa.control.modes import Mode as Mode
    from neurometa.control.recovery import adapt_priors as adapt_priors
    from neurometa.control.recovery import recalibrate as recalibrate
    from neurometa.control.trust import Trust as Trust

_HOMES = {
    "ActiveLearner": "active",
    "Controller": "controller",
    "DriftMonitor": "drift",
    "LegacyTrustStrategy": "flower",
    "Mode": "modes",
    "Trust": "trust",
    "TrustStrategy": "flower",
    "adapt_priors": "recovery",
    "fine_tune": "fine_tuning",
    "recalibrate": "recovery",
}

__getattr__ = lazy_names(__name__, _HOMES)
