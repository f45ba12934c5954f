"""Random pipelines, each with the rows that it must give, worked out on plain lists."""

import numpy as np

import feedline as ds


def chunks(items, size, drop):
    return [items[i : i + size] for i in range(0, len(items), size) if not drop or i + size <= len(items)]


def source(rng):
    count, base = rng.randint(1, 40), rng.randrange(0, 1000, 100)
    items = list(range(base, base + count))
    kind = rng.randrange(6)
    if kind == 0:
        return ds.NumpySlicesDataset({"x": items}, shuffle=False), items
    if kind == 1:
        return ds.GeneratorDataset(lambda: iter(items), "x"), items
    if kind == 2:
        return ds.GeneratorDataset(iter(items), "x", num_samples=7), items[:7]
    if kind == 3:
        picks = [rng.randrange(count) for _ in range(rng.randint(1, 20))]
        return ds.GeneratorDataset(items, "x", sampler=picks), [items[i] for i in picks]
    shards = rng.randint(2, 4)
    rank, steps = rng.randrange(shards), range(-(-count // shards))
    if kind == 4:
        dataset = ds.GeneratorDataset(items, "x", shuffle=False, num_shards=shards, shard_id=rank)
        return dataset, [items[(step * shards + rank) % count] for step in steps]
    dataset = ds.GeneratorDataset(lambda: iter(items), "x", num_shards=shards, shard_id=rank)
    return dataset, [items[min(step * shards + rank, count - 1)] for step in steps]


def extend(rng, dataset, items, depth):
    """One more op. Rows stay single integers."""
    n = rng.randint(1, 6)
    kind = rng.choice(["map", "process", "filter", "take", "skip", "repeat", "endless", "batch", "computed"] * 2
                      + ["concat", "zip", "flat_map", "split", "bucket", "batched"])  # fmt: skip
    if kind in ("map", "process"):
        return dataset.map(lambda x: x * 2 + n, python_multiprocessing=kind == "process"), [x * 2 + n for x in items]
    if kind == "batched":
        return dataset.map(lambda xs: xs + n, batched=True), [x + n for x in items]
    if kind == "filter":
        return dataset.filter(lambda x: x % (n + 1) != 1), [x for x in items if x % (n + 1) != 1]
    if kind == "take":
        return dataset.take(n * 5), items[: n * 5]
    if kind == "skip":
        return dataset.skip(n), items[n:]
    if kind == "repeat":
        return dataset.repeat(n % 3 + 1), items * (n % 3 + 1)
    if kind == "endless":
        return dataset.repeat().take(n * 9), (items * (n * 9))[: n * 9]
    if kind == "batch":
        drop = rng.random() < 0.5
        return dataset.batch(n, drop).map(np.sum), [sum(batch) for batch in chunks(items, n, drop)]
    if kind == "computed":
        sums, rest = [], items
        while rest:
            size = len(sums) % n + 1
            sums, rest = [*sums, sum(rest[:size])], rest[size:]
        return dataset.batch(lambda info: info.get_batch_num() % n + 1).map(np.sum), sums
    if kind == "flat_map" and len(items) < 30:
        expanded = dataset.flat_map(lambda x: ds.NumpySlicesDataset({"x": [x, x + 1]}, shuffle=False))
        return expanded, [y for x in items for y in (x, x + 1)]
    if kind == "split" and len(items) > n and not dataset.is_sharded():
        return dataset.split([n, len(items) - n], randomize=False)[1], items[n:]
    if kind == "bucket":
        waiting, sums = [[], []], []
        for x in items:
            waiting[x % 2].append(x)
            if len(waiting[x % 2]) == (2, n)[x % 2]:
                sums, waiting[x % 2] = [*sums, sum(waiting[x % 2])], []
        bucketed = dataset.bucket_batch_by_length("x", [1], [2, n], lambda x: x % 2)
        return bucketed.map(np.sum), sums + [sum(rest) for rest in waiting if rest]
    if kind in ("concat", "zip") and depth:
        other, more = pipeline(rng, depth - 1)
        if kind == "concat":
            return dataset + other, items + more
        zipped = dataset.zip(other.rename("x", "y")).map(lambda x, y: x - y, ["x", "y"], "x")
        return zipped, [x - y for x, y in zip(items, more)]
    return dataset, items


def pipeline(rng, depth=2):
    dataset, items = source(rng)
    for _ in range(rng.randint(0, 2 + depth)):
        dataset, items = extend(rng, dataset, items, depth)
    return dataset, items
