"""From a photo's bytes to the crop of its face."""
