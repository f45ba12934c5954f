"""Files on this machine and in object stores such as S3. Nothing here knows a file format or an op.

| Module | Subject |
|---|---|
| `paths` | from paths, globs and URIs to lists of files; the directory walk |
| `requests` | retries and concurrency for requests to a store |
| `reading` | byte ranges of one file, and the cache of chunks in memory |
| `spans` | the rows of a file, given where each lies |
| `disk_cache` | the cache folder, and safe writes to it |
| `index`, `copies` | indexes of data files and unpacked copies of them, in the cache folder |
| `staging` | new files, which appear only when all are whole |
"""

from feedline.storage.paths import File, Location, Paths, find_files, locate
from feedline.storage.reading import open_file
from feedline.storage.requests import concurrently

__all__ = ["File", "Location", "Paths", "concurrently", "find_files", "locate", "open_file"]
