"""What the open clicks will come to: conversions, their value, and refunds."""
