"""The model of a delay triangle, in `model.py`. It takes arrays, and knows nothing of clicks."""
