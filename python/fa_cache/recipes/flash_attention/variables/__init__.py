"""The CMake variables that each kind of piece is compiled with.

Each module here is in the key of the pieces that it serves, so after an edit, see
recipes/digests.py. They import nothing else of this recipe, or the key would miss that.
"""
