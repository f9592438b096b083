"""What the commands share: their flags, their errors and their output."""
