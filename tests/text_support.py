"""Texts that are hard on a tokenizer, and the `tokenizers` package's own ids for them."""

import tokenizers
from hypothesis import strategies as st

KINDS = " \t\ns1'.é\xa0\u0301"  # a character of each kind that feedline tells apart, and a combining mark
_PARTS = [
    *KINDS,
    *"aAS\r<=_\0\x0b\x1c\x85\u0338\u0600\u200b\u2003\u3000▁中٣²😀",
    "\r\n",
    "'ll",
    "1234",
    "<s>",
    "<mask>",
]
TEXTS = st.lists(st.sampled_from(_PARTS) | st.characters(codec="utf-8"), max_size=30).map("".join)


def library_encoder(content, max_length=None):
    """The library's own encoding of a text or a pair, in either major version."""
    tokenizer = tokenizers.Tokenizer.from_str(content)
    if not hasattr(tokenizer, "compile"):
        tokenizer.enable_truncation(max_length or 10**9)
        return tokenizer.encode
    tokenizer.truncation = tokenizers.Truncation(max_length or 10**9)
    compiled = tokenizer.compile()
    return lambda *texts: compiled.encode(texts if len(texts) == 2 else texts[0])


def library_ids(content, max_length=None):
    """A function from texts to their ids."""
    encode = library_encoder(content, max_length)
    return lambda texts: [encode(line).ids for line in texts]
