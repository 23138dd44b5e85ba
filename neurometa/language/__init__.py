"""Language models that say how sure they are: measuring that, training it, and acting on it.

Running or training a model needs the `language` extra, which is imported only then.
"""

from typing import TYPE_CHECKING, Any

from neurometa.language import rewards
from neurometa.language.arithmetic import arithmetic_questions
from neurometa.language.correction import ArithmeticSolver, to_predictions
from neurometa.language.extra import require_extra
from neurometa.language.faithfulness import cmfg
from neurometa.language.generations import (
    Generation,
    Question,
    read_generations,
    write_generations,
)
from neurometa.language.hedges import Hedges
from neurometa.language.judges import Entailment, exact_match, numeric_match
from neurometa.language.measurement import Measurement, measure
from neurometa.language.model import LanguageModel, Prompts
from neurometa.language.statements import parse
from neurometa.language.training import (
    Schedule,
    add_adapter,
    reinforce,
    select_questions,
    teach_confidence,
    teach_format,
)

if TYPE_CHECKING:
    from neurometa.language.trainer import RLMFTrainer as RLMFTrainer

# RLMFTrainer is left out, so that `import *` works without the extra.
__all__ = [
    "ArithmeticSolver",
    "Entailment",
    "Generation",
    "Hedges",
    "LanguageModel",
    "Measurement",
    "Prompts",
    "Question",
    "Schedule",
    "add_adapter",
    "arithmetic_questions",
    "cmfg",
    "exact_match",
    "measure",
    "numeric_match",
    "parse",
    "read_generations",
    "reinforce",
    "rewards",
    "select_questions",
    "teach_confidence",
    "teach_format",
    "to_predictions",
    "write_generations",
]


def __getattr__(name: str) -> Any:
    if name != "RLMFTrainer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra()
    from neurometa.language.trainer import RLMFTrainer

    return RLMFTrainer
