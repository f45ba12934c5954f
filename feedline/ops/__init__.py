"""What to compute: sources, views, maps and streams. Nothing here knows of Ray."""
