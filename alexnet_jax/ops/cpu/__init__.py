"""Algorithms that give the plain definitions' values sooner on a CPU."""
