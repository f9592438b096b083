"""From a sweep to a saved, scored ensemble."""
