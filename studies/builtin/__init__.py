"""The recipe of the heads that ship in the package, and their measurement."""
