"""Tokens in, tokens and their statistics out, as fast as the backbone allows."""
