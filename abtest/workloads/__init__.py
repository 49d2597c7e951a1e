"""Suites, request files and mitigations, turned into cases."""
