"""Values that cross the wire, and their decoding. Nothing here does I/O."""
