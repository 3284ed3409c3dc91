"""Other libraries, made resumable. Each needs an extra."""
