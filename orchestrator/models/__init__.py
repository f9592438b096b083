"""Encoders, pooling, heads, losses and TF-IDF: all that a model is made of."""
