"""The graders, which decide whether a prediction is correct."""
