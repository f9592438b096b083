"""Search, track and vote text classifiers."""
