"""A job for each kind of query: which mechanisms run, and the share of the cost that each gets."""
