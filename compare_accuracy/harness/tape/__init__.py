"""Records the steps that the test takes in torch and numpy, and its kernel calls."""
