"""Convolution, normalisation, pooling and the dense product, each beside its plain definition."""
