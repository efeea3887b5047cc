"""What recent clicks will come to: conversions and their value, less refunds and withdrawals."""
