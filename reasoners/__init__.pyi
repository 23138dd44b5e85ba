from .back_off import BackOff as BackOff
from .calibrated import Calibrated as Calibrated
from .chain import Chain as Chain
from .correction_rules import CorrectionRules as CorrectionRules
from .hd_glue import HDGlue as HDGlue
from .most_probable import MostProbable as MostProbable
from .reconcile import Reconcile as Reconcile
