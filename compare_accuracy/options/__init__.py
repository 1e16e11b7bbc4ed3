"""What the caller asks for, checked: the flags and the settings file."""
