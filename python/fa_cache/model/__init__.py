"""What the other rooms talk about: requests, pieces, manifests, and whether two match."""
