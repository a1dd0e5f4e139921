"""Gets a compiler, runs a build, and packs what it made into the local cache."""
