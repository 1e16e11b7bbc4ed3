"""One module for each job: sources in, a Report out."""
