"""Entry point for tools that expect one; the metadata is in pyproject.toml."""

from setuptools import setup

setup()
