"""What writes or reads replies: a local model, an API, or columns that the rows already have."""
