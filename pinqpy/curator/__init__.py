"""Opens tables, and takes each query through the gate."""
