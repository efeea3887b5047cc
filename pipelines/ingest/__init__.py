"""From raw files to typed rows, a chunk at a time. Every line that is no row gets its reason."""
