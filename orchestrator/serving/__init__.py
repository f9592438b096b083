"""Saved ensembles: their format, and predicting with them."""
