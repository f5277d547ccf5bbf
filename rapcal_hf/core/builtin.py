"""How the weights that ship in the package are named, and where they lie."""

from pathlib import Path

BUILTIN = "builtin:"
BUILTIN_FOLDER = Path(__file__).parents[1] / "builtin"
