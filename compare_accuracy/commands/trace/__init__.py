"""From a test, or its recording, to a Report."""
