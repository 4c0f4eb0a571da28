"""The mechanisms, one module for each family, with its proof."""
