"""A restored net: predictions, evaluation and features."""
