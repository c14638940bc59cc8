"""What runs and evaluations leave on disk. Training writes these files, and the other parts read them."""
