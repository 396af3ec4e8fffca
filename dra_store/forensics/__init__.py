"""Answers about what went wrong: rules, stories, holders, differences and the timeline."""
