from .checks import check_cue as check_cue
from .checks import check_reasoner as check_reasoner
from .examples import example as example
