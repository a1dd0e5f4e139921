"""Any Python package, built by its own backend into one piece: its wheel."""
