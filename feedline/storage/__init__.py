"""Files on this machine and in object stores such as S3. Nothing here knows a file format or an op.

| Module | Subject |
|---|---|
| `places` | one file or folder, from its path or URI; the directory walk |
| `paths` | from paths, globs and URIs to lists of files |
| `layouts`, `splits`, `partitions` | folders as Hugging Face, Spark and Hive lay them out |
| `stores` | a client for each kind of store |
| `requests` | retries and concurrency for requests to a store |
| `reading` | byte ranges of one file, and the cache of chunks in memory |
| `compression` | a compressed file, from its start |
| `spans` | the rows of a file, given where each lies |
| `disk_cache`, `pruning` | the cache folder, safe writes to it, and its limit |
| `index`, `copies` | indexes of data files and unpacked copies of them, in the cache folder |
| `staging` | new files, which appear only when all are whole |
"""

from feedline.storage.paths import File, Location, Paths, find_files, locate
from feedline.storage.places import StorePath
from feedline.storage.reading import open_file, read_files
from feedline.storage.requests import concurrently
from feedline.storage.stores import stays_in_process

__all__ = [
    "File",
    "Location",
    "Paths",
    "StorePath",
    "concurrently",
    "find_files",
    "locate",
    "open_file",
    "read_files",
    "stays_in_process",
]
