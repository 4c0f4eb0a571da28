"""Expressions on rows: their trees, types, binding and kernels. A kernel reads one row, and never fails."""
