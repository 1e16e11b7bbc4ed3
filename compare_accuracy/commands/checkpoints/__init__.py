"""From a run's checkpoints and their goldens to a Report."""
