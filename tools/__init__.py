"""What developers run by hand. Each module is a command: `python -m tools.NAME --help`."""
