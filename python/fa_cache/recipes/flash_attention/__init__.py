"""FlashAttention-2: its releases, its source layout, its pieces and its wheel."""
