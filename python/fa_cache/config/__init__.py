"""The settings, the pinned downloads, and where the package's own files are."""
