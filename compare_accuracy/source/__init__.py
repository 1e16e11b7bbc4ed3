"""The user's source: its text, one index of its syntax, and which of its lines is running."""
