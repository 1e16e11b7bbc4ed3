"""The three jobs. Each takes its inputs, and gives a Report."""
