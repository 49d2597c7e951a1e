"""The format: render a prompt, scan a completion, judge it."""
