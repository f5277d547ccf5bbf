"""`python -m rapcal_hf`, which is also what `accelerate launch -m rapcal_hf` runs."""

import sys

from rapcal_hf.cli import main

if __name__ == "__main__":
    sys.exit(main())
