"""The experiment file as typed, frozen models."""
