"""Getting samples' bytes from a disk or a remote store."""
