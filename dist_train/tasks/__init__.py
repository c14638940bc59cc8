"""What a model learns to predict (a Target), and the model with its loss (a Task). Engines know neither."""
