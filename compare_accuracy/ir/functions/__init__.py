"""What the ops in the table compute, where that takes more than a line of numpy."""
