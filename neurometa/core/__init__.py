"""The data that every layer shares: predictions, their truth, outcomes, and the Part contract."""
