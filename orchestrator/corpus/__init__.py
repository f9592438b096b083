"""Task files, readers, text cleaning and folds."""
