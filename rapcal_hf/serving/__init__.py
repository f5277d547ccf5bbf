"""A head behind HTTP: routes, middleware, the batching queue, the OpenAI-compatible gateway and the web page."""
