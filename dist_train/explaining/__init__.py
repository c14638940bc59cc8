"""What a model looks at, and what it responds to."""
