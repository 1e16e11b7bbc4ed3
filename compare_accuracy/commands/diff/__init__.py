"""From any two files, folders or runs to a Report."""
