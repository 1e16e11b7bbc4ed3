"""Looks for the edit of the user's source that makes the test pass."""
