"""Quicker plans for the same rows."""
