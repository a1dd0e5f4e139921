"""Work on a whole store: publish, prune, verify, copy, and its page."""
