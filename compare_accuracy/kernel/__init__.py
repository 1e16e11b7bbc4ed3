"""What a kernel is, and what it computes. It needs neither torch nor PyPTO."""
