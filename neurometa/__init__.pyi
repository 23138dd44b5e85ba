from . import analysis as analysis
from . import control as control
from . import cues as cues
from . import errors as errors
from . import integrations as integrations
from . import language as language
from . import learning as learning
from . import reasoners as reasoners
from . import rules as rules
from . import testing as testing
from . import thresholds as thresholds
from .auditing.audit import Audit as Audit
from .auditing.run import audit as audit
from .core.calibration import Calibration as Calibration
from .core.contracts import Frozen as Frozen
from .core.outcome import Outcome as Outcome
from .core.predictions import Predictions as Predictions
from .correction.corrector import Corrector as Corrector
from .files import from_frame as from_frame
from .files import read as read
from .files import to_frame as to_frame
from .files import write as write
from .integrations import collect as collect
from .knowledge import Hierarchy as Hierarchy
from .knowledge import Knowledge as Knowledge
from .proof.metrics import Costs as Costs

__version__: str
