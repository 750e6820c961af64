"""The device mesh, where every array lies on it, and how hosts join it."""
