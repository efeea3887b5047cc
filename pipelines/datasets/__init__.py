"""What only the benchmark logs have: history features and the paper's results."""
