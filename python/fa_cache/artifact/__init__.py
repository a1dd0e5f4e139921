"""A piece at rest: its archive, what its binaries say, and its signature."""
