"""What people write without facetrain, each given every core."""
