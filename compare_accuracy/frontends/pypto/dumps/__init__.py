"""All that we know of the files PyPTO writes."""
