"""Explains results: causes, suspect ops and the next step. Never changes a status."""
