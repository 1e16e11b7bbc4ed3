"""Who lost the precision, where both sides have the same mathematics."""
