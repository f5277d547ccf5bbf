# ACE on a sentiment classifier: calibrated on SST-2, tested on other reviews.
#   rapcal benchmark --config recipes/benchmarks/ace_sentiment.yaml --data-dir DATA --out runs/ace_sentiment
study: ace_classifier
model: distilbert/distilbert-base-uncased-finetuned-sst-2-english

# Files under --data-dir, with `text` and `label` (0 negative, 1 positive).
sets:
  sst2: sentiment/sst2.jsonl
  imdb: sentiment/imdb.jsonl
  amazon: sentiment/amazon.jsonl
  yelp: sentiment/yelp.jsonl
  # ACE is meant for targets that are much harder. These swap two letters in that share of the words.
  yelp, 30% typos: {file: sentiment/yelp.jsonl, typos: 0.3}
  yelp, 70% typos: {file: sentiment/yelp.jsonl, typos: 0.7}
sources: [sst2]

# Each with its parameters. The temperature's bounds are those of ACE's authors.
calibrators:
  temperature: {bounds: [0.5, 3]}
  vector: {}
  spline: {}
  platt: {}
  isotonic: {}

seeds: [0, 1, 2, 3, 4]  # Each draws the half of the source that calibrates, and ACE's hard set.
n_bins: 25              # For ECE, as on the poster.
n_resamples: 500        # For the paired intervals.
fixed_weights: [0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 1]
shares: [0.25, 0.5, 0.75]  # Of the calibration rows, for the set-size study.
