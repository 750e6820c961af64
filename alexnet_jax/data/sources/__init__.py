"""Which images, with which labels: folders, tables, ILSVRC, TFDS and prepared data."""
