"""Weights that were trained elsewhere, as the description and weights of a run."""
