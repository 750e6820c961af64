"""The layer tables, and the Flax module that walks one."""
