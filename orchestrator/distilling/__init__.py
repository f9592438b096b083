"""Teaching one small encoder what an ensemble knows."""
