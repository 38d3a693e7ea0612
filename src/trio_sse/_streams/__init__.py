"""Tasks and channels: from a stream of bytes to its consumers."""
