"""Heads, rules and hierarchies, and everything that cues and reasoners both ask of them."""

from neurometa.knowledge.base import Knowledge
from neurometa.knowledge.heads import Head
from neurometa.knowledge.hierarchy import Hierarchy

__all__ = ["Head", "Hierarchy", "Knowledge"]
