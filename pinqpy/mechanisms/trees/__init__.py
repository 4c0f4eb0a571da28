"""Decision trees. `growth` has the mechanism, and `criteria` the sensitivity of each score."""
