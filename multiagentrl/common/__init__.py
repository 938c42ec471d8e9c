"""What every other part may use: shared words, errors, seeds and option checks."""
