"""What the sources that read files share: finding, reading, indexing and ordering them, locally or in a store."""
