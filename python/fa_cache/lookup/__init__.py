"""Finds the pieces of a request, and explains a miss. It downloads no piece."""
