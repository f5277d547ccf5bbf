"""A head behind HTTP: the routes, their guards, the queue in front of the model, and the page."""
