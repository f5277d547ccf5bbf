# The bound of RAPCal's Theorem 4.1 against simulated rank flips. It needs no data.
#   rapcal benchmark --config recipes/benchmarks/rank_flips.yaml --out runs/rank_flips
study: rank_flips
separations: [0.5, 1, 1.5, 2, 3, 4, 5, 6]  # m x gap / sigma
n_pairs: 500000
seed: 0
