"""Files: `download` saves one, and `open_url` reads one."""
