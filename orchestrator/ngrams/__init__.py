"""TF-IDF models, which stand for the vote beside the trials. They need no torch."""
