"""Train a linear classifier with JAX. The images reach the device as uint8 and are normalised there.

python examples/jax_loop.py
"""

import jax
import jax.numpy as jnp
import numpy as np

import feedline as ds
from feedline import vision

ds.config.set_seed(0)

# Noisy images in which the class is the brightest channel.
labels = np.arange(600, dtype=np.int32) % 3
noise = np.random.default_rng(0).integers(0, 200, (600, 12, 12, 3))
images = (noise + 40 * np.eye(3)[labels][:, None, None]).astype(np.uint8)

chain = [vision.RandomHorizontalFlip(), vision.Normalize([110], [60])]
dataset = ds.NumpySlicesDataset({"image": images, "label": labels}).map(chain, "image", offload=True)
loader = dataset.batch(50).to_device(jax.local_devices()[0], framework="jax")


def loss_of(weights, images, labels):
    logits = images.mean(axis=(1, 2)) @ weights
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], axis=1).mean()


@jax.jit
def step(weights, images, labels):
    loss, gradient = jax.value_and_grad(loss_of)(weights, images, labels)
    return weights - 2.0 * gradient, loss


weights = jnp.zeros((3, 3))
for epoch in range(3):
    for images, labels in loader:
        weights, loss = step(weights, images, labels)
    print(f"epoch {epoch}, loss {loss:.3f}")
