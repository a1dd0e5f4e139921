"""The local cache: pieces on this machine, their unpacked spares, and its size cap."""
