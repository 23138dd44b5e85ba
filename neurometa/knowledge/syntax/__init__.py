"""The rule language: from a rule's text to an expression. Python never runs the text."""
