"""The experiments behind the results in the docs. They are not part of the wheel.

A recipe names one in its `study` key: `rapcal benchmark --config recipes/benchmarks/rank_flips.yaml --out runs/flips`.

Each module here whose name has no leading underscore is a study. Its `run(config, *, data_dir, out, cache_dir)` writes
`results.json`, `tables.md` and plots to `out`, and returns the Markdown. A study that draws plots lists their file
names in `PLOTS`.
"""

from rapcal_hf.baselines.fingerprints import OWN_PACKAGES

# A study reads nothing but its inputs, so its finished parts and cached passes are kept like the package's.
OWN_PACKAGES.add(__name__)
