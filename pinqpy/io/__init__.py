"""Opening data: frames, files and dataset files."""
