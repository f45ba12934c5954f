"""A transform as built-in steps, as far as it is known, and the user's own for the rest."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from feedline.ops.transform import Transform, function_name, is_pil
from feedline.ops.transforms.vision.decode import Decode, as_pil, open_image
from feedline.torch.compiler import rules
from feedline.torch.compiler.datasets import Unknown
from feedline.torch.compiler.rules import Form, Kind


def _passes_on(self: Any, image: Any) -> Any:
    return self.transforms(image)


def _flattened(transform: Any) -> Iterator[Any]:
    """The members of a `Compose`, and the transform of an object that only calls it, as torchvision's presets do."""
    code: Any = getattr(type(transform).__call__, "__code__", None)
    passes_on = code is not None and code.co_argcount == 2 and code.co_code == _passes_on.__code__.co_code
    if transform is None:
        return
    if rules.kind_of(transform) == "Compose":
        for member in transform.transforms:
            yield from _flattened(member)
    elif passes_on and (inner := getattr(transform, "__dict__", {}).get(code.co_names[0])) is not None:
        yield from _flattened(inner)
    else:
        yield transform


class Chain:
    """`steps` go from a file's bytes to an image. Once that is `handed_over`, `finish` runs the `rest` on it."""

    def __init__(self, transform: Any) -> None:
        decode = Decode(to_pil=True)
        decode.upright = False
        self.steps: list[Transform] = [decode]
        self.rest: list[Callable[[Any], Any]] = list(_flattened(transform))
        self._compiled, self._why, self._form = ["decoding"], "", Form()
        while self.rest:
            try:
                steps, self._form = rules.translate(self.rest[0], self._form)
            except Unknown as why:
                self._why = str(why)
                break
            self.steps += steps
            self._compiled.append(function_name(self.rest.pop(0)))
        self.steps += rules.as_torchvision_holds(self._form)

    @property
    def gives_tensor(self) -> bool:
        return self._form.kind != Kind.PIL

    def handed_over(self, image: Any, file: np.ndarray) -> Any:
        """What the steps gave for a file, as torchvision has it there. A PIL image has the file's metadata."""
        if self.gives_tensor:
            tensor = torch.from_numpy(image if image.flags.writeable else image.copy())
            return tensor if self._form.wrapper is None else self._form.wrapper(tensor)
        image = image if is_pil(image) else as_pil(image)
        image.info = {name: value for name, value in open_image(file).info.items() if name != "transparency"}
        return image

    def finish(self, image: Any) -> Any:
        for transform in self.rest:
            image = transform(image)
        return image

    def explain(self) -> list[str]:
        lines = [f"compiled: {', '.join(self._compiled)}"]
        if self.rest:
            names = list(map(function_name, self.rest))
            lines.append(f"as written: {', '.join(names)} ({names[0]} {self._why})")
        return lines
