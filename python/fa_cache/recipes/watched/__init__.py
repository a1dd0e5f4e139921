"""What the recipes share that run a source's own build, and learn its inputs by watching it."""
