"""Scoring a saved model on a labelled file."""
