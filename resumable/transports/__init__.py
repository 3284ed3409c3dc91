"""How one request is sent, read promptly and aborted."""
