"""dtypes, boxes, tensors on disk, and the walk over two of them."""
