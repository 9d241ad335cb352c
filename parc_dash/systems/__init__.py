"""Systems that are known by their equations. Those in `library/` are built in."""
