"""Writing and reading MindRecord files outside a pipeline."""

from feedline.ops.formats.mindrecord.files import FileReader, FileWriter

__all__ = ["FileReader", "FileWriter"]
