"""Bridges to other libraries and services."""
