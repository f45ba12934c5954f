"""Record files: TFRecord, MindRecord, tar shards, Parquet and Arrow IPC, read and written."""
