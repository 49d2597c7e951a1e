"""What lets the stock vLLM wheel generate without a GPU."""
