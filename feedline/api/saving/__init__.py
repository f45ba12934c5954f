"""`save`: one run encodes the rows into parts, and a second writes each file as soon as all its parts exist.

| Module | Job |
|---|---|
| `job` | Drives the two runs, and publishes the files |
| `target` | The files' names, and what is in their place |
| `ledger` | Which rows lie in which part, and where the files end |
| `writers` | The second run |
| `journal` | What is stored so that a save can resume |
| `provenance` | What the rows depend on, so that it resumes only as the same save |
| `resuming` | Compares a journal or a receipt with the present save |
| `orders` | The orders that the user's samplers gave |
| `lock` | Keeps two saves of one name apart |
| `receipts` | By which a save knows that it has finished before |
| `report` | What the user sees meanwhile and at the end |

They load pyarrow, so `Dataset.save` imports them when it is called.
"""
