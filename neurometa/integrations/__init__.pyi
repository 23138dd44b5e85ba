from .callback import CorrectorCallback as CorrectorCallback
from .collection import collect as collect
from .wrapper import CorrectedModel as CorrectedModel
