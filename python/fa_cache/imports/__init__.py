"""Binaries that someone else built, in formats that are not ours."""
