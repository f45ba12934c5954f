"""File formats, each with its reader and, where there is one, its writer."""
