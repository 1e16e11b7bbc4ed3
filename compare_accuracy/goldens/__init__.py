"""All that we know of golden files: .pt, .bin and .npy."""
