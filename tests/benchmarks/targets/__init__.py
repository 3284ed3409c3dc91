"""The speed targets, each measured beside the peers."""
