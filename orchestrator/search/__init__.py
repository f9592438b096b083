"""Spaces, the study and the cluster: the only importer of Ray and Optuna."""
