"""A reader turns the files of one corpus layout into tables of text cells."""
