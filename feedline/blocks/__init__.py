"""The data that ops exchange.

| Module | Subject |
|---|---|
| `values` | one value of one row: an array, a dict, or a `Plain` |
| `plain` | values that stay nested Python lists and dicts |
| `columns` | the values of many rows |
| `block` | named columns, and a tag for each row |
| `keys` | each row's key, and the random numbers drawn from it |
| `fields` | columns of a declared type and shape, from a parser's flat output |
| `runs` | arithmetic on consecutive runs, such as the rows of each file |
| `memory` | large arrays whose memory is reused |
| `arrow` | columns as Arrow arrays, and back |
"""
