"""Thresholds, votes, selection and scores: arrays in, arrays out, in the layout of `targets`."""
