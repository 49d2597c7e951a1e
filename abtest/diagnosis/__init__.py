"""Reproduce a failure, shrink it, and write it up."""
