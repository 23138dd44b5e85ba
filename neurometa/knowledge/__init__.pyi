from .base import Knowledge as Knowledge
from .heads import Head as Head
from .hierarchy import Hierarchy as Hierarchy
