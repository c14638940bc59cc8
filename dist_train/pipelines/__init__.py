"""Each command as a function, with its result. They join the parts below them, print nothing, and raise errors."""
