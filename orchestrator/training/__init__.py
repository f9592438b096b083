"""One fold of one recipe, from tokens to weights. Needs torch and transformers, and no cluster."""
