"""Files and object stores: finding, listing and reading them, and the cache on disk."""
