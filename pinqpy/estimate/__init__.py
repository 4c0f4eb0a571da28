"""From noisy numbers to answers and their intervals."""
