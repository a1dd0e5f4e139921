"""Wheels: the interpreter that one is for, assembling and installing it, and pip's index."""
