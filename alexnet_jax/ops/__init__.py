"""Convolution, normalisation and pooling: each plain definition beside its tuned path."""
