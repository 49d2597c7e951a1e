"""Trials to intervals, verdicts and the summary. Pure functions."""
