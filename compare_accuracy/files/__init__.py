"""All that we know of files of tensors that PyPTO did not write."""
