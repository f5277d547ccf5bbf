"""The default grader: rules on words, numbers and dates that need no model."""
