"""The summary, for the terminal and MLflow."""
