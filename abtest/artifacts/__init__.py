"""Resolve, inspect, hash and derive checkpoints."""
