"""MindRecord, the record format of MindSpore.

`format` describes the bytes, `source` reads them in a pipeline, `writer` writes them, also for `save`, and `files` has
the public `FileReader` and `FileWriter`.
"""
