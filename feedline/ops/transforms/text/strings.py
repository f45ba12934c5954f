"""Transforms of each string on its own."""

import enum
import functools
import re
import unicodedata
from typing import Any, ClassVar

import numpy as np

from feedline.common.checks import checked
from feedline.ops.transform import op
from feedline.ops.transforms.general.columnar import numeric_name
from feedline.ops.transforms.text.common import PerString, library, string_vector


class NormalizeForm(enum.IntEnum):
    """Unicode's normalization forms."""

    NONE = 0
    NFC = 1
    NFKC = 2
    NFD = 3
    NFKD = 4


def normalized(form: NormalizeForm, text: str) -> str:
    return unicodedata.normalize(form.name, text) if form else text  # type: ignore[arg-type]


def compiled(owner: str, pattern: str) -> Any:
    """A user's pattern. Version 1 of `regex` has ICU's properties and set operations, which `re` lacks."""
    regex = library("regex")
    try:
        return regex.compile(pattern, regex.VERSION1)
    except regex.error as error:
        raise RuntimeError(f"{owner}: {pattern!r} is no regular expression: {error}.") from None


@op
class NormalizeUTF8(PerString):
    """Bring each string into a Unicode normalization form.

    >>> NormalizeUTF8()(["ﬁ", "²"]).tolist()
    ['fi', '2']
    """

    normalize_form: NormalizeForm = NormalizeForm.NFKC

    def convert(self, strings: list[str]) -> np.ndarray:
        return string_vector([normalized(self.normalize_form, string) for string in strings])


@op
class CaseFold(PerString):
    """Unicode's NFKC_Casefold: remove differences of case and of compatibility, and invisible characters.

    >>> CaseFold()("Straße").item()
    'strasse'
    """

    @functools.cached_property
    def _invisible(self) -> Any:
        return compiled(self.name, r"\p{Default_Ignorable_Code_Point}")

    def _fold(self, string: str) -> str:
        # Decomposed first, so that folding the Greek iota subscript cannot come between a letter and its accents.
        folded = unicodedata.normalize("NFKD", unicodedata.normalize("NFD", string).casefold()).casefold()
        return unicodedata.normalize("NFKC", self._invisible.sub("", folded))

    def convert(self, strings: list[str]) -> np.ndarray:
        return string_vector([string.lower() if string.isascii() else self._fold(string) for string in strings])


@op
class RegexReplace(PerString):
    r"""Replace all matches of `pattern`, or the first. In `replace`, `$1` and `${name}` are groups and `\$` is "$".

    >>> RegexReplace(r"(\d+)%", "$1 percent")("5% more").item()
    '5 percent more'
    """

    pattern: str
    replace: str
    replace_all: bool = True

    example: ClassVar[dict[str, Any]] = {"pattern": "([aeiou])", "replace": "$1$1"}

    def validate(self) -> None:
        self._pattern = compiled(self.name, self.pattern)
        self._template = re.sub(
            r"(?s)\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.?)|\$(\d+|\{\w+\})?", self._part, self.replace
        )

    def _part(self, match: re.Match[str]) -> str:
        """An escape or a group of ICU's replacement syntax, in Python's."""
        escaped, group = match.groups()
        if escaped is not None:
            return match[0] if len(escaped) > 1 or escaped == "\\" else escaped
        name, rest = (group or "").strip("{}"), ""
        while len(name) > 1 and name.isdecimal() and int(name) > self._pattern.groups:
            name, rest = name[:-1], name[-1] + rest
        if not (int(name) <= self._pattern.groups if name.isdecimal() else name in self._pattern.groupindex):
            raise RuntimeError(rf"{self.name}: {match[0]} in replace is no group of the pattern. Write \$ for a $.")
        return rf"\g<{name}>{rest}"

    def convert(self, strings: list[str]) -> np.ndarray:
        count = 0 if self.replace_all else 1
        return string_vector([self._pattern.sub(self._template, string, count) for string in strings])


_DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def _without_between(text: str, opening: str, closing: str, filler: str) -> str:
    """Replace each stretch from `opening` to the next `closing`."""
    *closed, rest = text.split(closing)
    parts = (part.partition(opening) for part in closed)
    return "".join(before + (filler if opened else closing) for before, opened, _ in parts) + rest


@op
class FilterWikipediaXML(PerString):
    """Reduce a line of a Wikipedia dump to words of a to z, with digits spelt out. A redirect becomes "".

    Entities are dropped, and so is everything from a line's first tag to its last.

    >>> FilterWikipediaXML()("[[Apollo 8]] &amp; the Moon<br/>").item()
    'apollo eight the moon'
    """

    def _clean(self, text: str) -> str:
        if "#redirect" in (text := text.lower()):
            return ""
        lines = [(line, line.find("<"), line.rfind(">")) for line in text.split("\n")]
        text = "\n".join(line[:start] + line[end + 1 :] if 0 <= start < end else line for line, start, end in lines)
        text = _without_between(_without_between(text, "<", ">", ""), "&", ";", " ")
        return " ".join(_DIGITS[int(word)] if word.isdigit() else word for word in re.findall("[a-z]+|[0-9]", text))

    def convert(self, strings: list[str]) -> np.ndarray:
        return string_vector(list(map(self._clean, strings)))


@op
class ToNumber(PerString):
    """Parse each string as a number of `data_type`. Anything but the number and spaces round it is an error.

    >>> ToNumber(np.int16)(["12", " -3"])
    array([12, -3], dtype=int16)
    """

    data_type: Any

    sample = "digits"
    example: ClassVar[dict[str, Any]] = {"data_type": "int32"}

    def validate(self) -> None:
        self.data_type = numeric_name(self.name, self.data_type, "iuf")

    def convert(self, strings: list[str]) -> np.ndarray:
        floats = self.data_type.startswith("float")
        limits: Any = (np.finfo if floats else np.iinfo)(self.data_type)
        parse: Any = float if floats else int
        least, most = parse(limits.min), parse(limits.max)
        numbers = []
        for string in strings:
            try:
                number = parse(string.replace("_", "?"))  # Python alone reads 1_0 as 10
            except ValueError:
                raise ValueError(f"{string[:40]!r} is not {'a number' if floats else 'an integer'}.") from None
            if (number < least or number > most) and "inf" not in string.lower():
                raise ValueError(f"{self.data_type} cannot hold {string[:40]!r}.")
            numbers.append(number)
        return np.array(numbers, self.data_type)


@checked
def to_str(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    """Decode an array of bytes. An array of strings stays as it is.

    >>> to_str(np.array([b"caf\\xc3\\xa9"])).tolist()
    ['café']
    """
    return array if array.dtype.kind == "U" else np.char.decode(array, encoding)


@checked
def to_bytes(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    """Encode an array of strings. An array of bytes stays as it is.

    >>> to_bytes(np.array(["é"])).tolist()
    [b'\\xc3\\xa9']
    """
    return array if array.dtype.kind == "S" else np.char.encode(array, encoding)
