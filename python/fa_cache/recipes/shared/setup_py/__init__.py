"""Asks a source's own setup.py which files it compiles, and with which flags."""
