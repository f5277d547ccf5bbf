"""A head behind HTTP: the routes and their guards, the queue in front of the model, the gateway, the page."""
