"""Text transforms, vocabularies and packing."""
