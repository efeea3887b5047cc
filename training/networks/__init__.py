"""The networks, and how to run one that is not learning."""
