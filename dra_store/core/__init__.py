"""Events, commands, the state and its views. Synchronous, with no I/O and no clock."""
