"""Reads a conda channel, or the user's mirror of it, as conda is set to."""
