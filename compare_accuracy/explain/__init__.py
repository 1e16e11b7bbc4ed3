"""Says why an output is wrong: where it parts from the reference, or who lost precision."""
