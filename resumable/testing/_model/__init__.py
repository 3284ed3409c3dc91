"""The fake model: `behaviour` decides what it says, and one module for each API renders that."""
