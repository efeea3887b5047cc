"""The files of a run. Reading their names needs no torch."""

MODEL_NAME, METRICS_NAME, PREDICTIONS_NAME = "model.pt", "metrics.json", "predictions.parquet"
WINDOWS_NAME = "windows.parquet"
