"""What a stored model was trained on: the images that it has seen, and how they were framed."""
