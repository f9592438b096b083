"""From label cells to targets and the label matrix."""
