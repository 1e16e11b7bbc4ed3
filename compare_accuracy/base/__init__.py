"""Plumbing that knows nothing of tensors: words, progress, opening and writing files."""
