from .box_matching import match_boxes as match_boxes
from .callback import CorrectorCallback as CorrectorCallback
from .collection import collect as collect
from .wrapper import CorrectedModel as CorrectedModel
