"""The run folder: its description, its metrics and its checkpoints."""
