"""What the tests and the audit share: generators, the replay, and ways past the noise."""
