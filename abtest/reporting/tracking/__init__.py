"""MLflow: publish a run, find it again, and serve the dashboard."""
