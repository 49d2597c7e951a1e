"""The summary, for a terminal, a page, a pull request, a data frame and MLflow."""
