"""Our own HTTP/1.1 server, for streams."""
