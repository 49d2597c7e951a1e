"""Pinned Python environments, and guarded processes inside them."""
