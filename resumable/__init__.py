"""Read HTTP streams to their end across dropped connections."""
