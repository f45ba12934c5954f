"""100,000 TFRecord rows of three 128-long int64 features and a label, shuffled, in batches of 256."""

from harness import CORES, loader

ROWS, FILES, LENGTH, BATCH = 100_000, 4, 128, 256
SHAPES = {"input_ids": [LENGTH], "input_mask": [LENGTH], "segment_ids": [LENGTH], "label": []}


def prepare(work, data):
    import numpy as np

    import feedline as ds

    rng = np.random.default_rng(0)
    lengths = rng.integers(LENGTH // 2, LENGTH + 1, (ROWS, 1))
    mask = (np.arange(LENGTH) < lengths).astype(np.int64)
    segments = mask * (np.arange(LENGTH) >= lengths // 2)
    columns = [rng.integers(1, 30_522, (ROWS, LENGTH)) * mask, mask, segments, rng.integers(0, 2, ROWS)]
    rows = ds.NumpySlicesDataset(dict(zip(SHAPES, columns)), shuffle=False)
    rows.save(work / "train.tfrecord", FILES, "tfrecord", overwrite=True)


def _files(work):
    return sorted(map(str, work.glob("train-*.tfrecord")))


def _schema(ds):
    schema = ds.Schema()
    for name, shape in SHAPES.items():
        schema.add_column(name, "int64", shape)
    return schema


@loader("feedline")
def feedline(work):
    import feedline as ds

    train = ds.TFRecordDataset(_files(work), _schema(ds)).batch(BATCH)
    while True:
        for batch in train:
            yield len(batch[0])


@loader("tensorflow")
def tf_data(work):
    """The batched parser. It shuffles within 10,000 rows, where feedline shuffles them all."""
    import tensorflow as tf

    features = {name: tf.io.FixedLenFeature(shape, tf.int64) for name, shape in SHAPES.items()}
    train = tf.data.TFRecordDataset(_files(work), buffer_size=1 << 20).shuffle(10_000).repeat().batch(BATCH)
    train = train.map(lambda records: tf.io.parse_example(records, features), tf.data.AUTOTUNE, deterministic=False)
    for batch in train.prefetch(tf.data.AUTOTUNE):
        yield len(batch["label"])


@loader("mindspore")
def mindspore(work):
    import mindspore.dataset as ds

    train = ds.TFRecordDataset(_files(work), _schema(ds), num_parallel_workers=CORES).batch(BATCH)
    iterator = train.create_tuple_iterator(output_numpy=True, do_copy=False)
    while True:
        for batch in iterator:
            yield len(batch[0])
