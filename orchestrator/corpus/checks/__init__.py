"""What in a corpus may mislead a model or flatter a score."""
