"""Puts kubelet's damaged or lost state files back from the log. `plan` decides, and `host` reads and writes."""
