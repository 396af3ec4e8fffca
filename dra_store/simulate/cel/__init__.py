"""Device selectors. `selectors` is the way in; the other modules run in a process of their own."""
