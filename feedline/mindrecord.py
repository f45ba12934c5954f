"""Reading and writing MindRecord files."""
