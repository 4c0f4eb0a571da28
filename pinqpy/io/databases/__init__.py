"""Tables in databases. `connection` says what all have in common, and each kind has a module for what is its own."""
