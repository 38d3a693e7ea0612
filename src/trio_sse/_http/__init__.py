"""From a request to a checked stream of bytes."""
