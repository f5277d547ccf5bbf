"""What is asked of a model and what is judged in its reply: one file a task."""
