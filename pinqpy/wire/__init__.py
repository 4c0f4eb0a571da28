"""Our own frozen objects as bytes, for a server and its client, and for answers that are kept."""
