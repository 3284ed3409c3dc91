"""The reconnect loop, and the parts that it is made of."""
