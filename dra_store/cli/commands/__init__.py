"""One file for each command, named after it, with a click command called `command`."""
