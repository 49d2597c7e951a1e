"""The run folder: append, read, resume."""
