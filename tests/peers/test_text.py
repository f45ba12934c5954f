"""The text transforms give MindSpore's values, shapes, dtypes and errors, outside the documented differences."""

from transform_support import assert_same_results

SETUP = r"""
V = Vocab.from_list(["un", "##want", "##ed", "a", "cafe", "##s", "中", "[CLS]", ",", "é", "##é"], ["[UNK]"])
D = lambda: ds.NumpySlicesDataset({"t": [["b", "a", "c"], ["c", "b", "c"], ["x", "d", "d"]]}, shuffle=False)
MIXED = "Hi  there, 12 中文! Ελλάδα é\u0301x a1 あア 😀 it's $5.50\u3000한국"

def W(name, content):
    with open(name, "w", encoding="utf-8") as file:
        file.write(content)
    return name

W("hmm", "#\n-0.3 -99 -99 -1.4\n-99 -0.5 -0.9 -99\n-0.6 -99 -99 -0.8\n-99 -0.3 -1.2 -99\n-0.7 -99 -99 -0.7\n"
  "杭:-1,今:-1,天:-2\n研:-1,天:-1,气:-1\n中:-1\n很:-1,好:-1,杭:-9\n")
W("mp", "今天 100 n\n天气 100 n\n今天天气 3 n\n很 50 d\n好 50 a\n")
CHINESE = "今天天气很好杭研 hello 3.5，a-b"
W("lines", "hello world this is text\nanother line of text here\n")
S = SentencePieceVocab.from_file(["lines"], 20, 1.0, SentencePieceModel.CHAR, {})

def with_words(tokenizer):
    tokenizer.add_word("很好")
    tokenizer.add_dict({"今天天气": 9999})
    return tokenizer
"""

CALLS = r"""
WhitespaceTokenizer(True)(MIXED + "\xa0c\x1cd\u200be\x85f ")
UnicodeCharTokenizer(True)(MIXED)
UnicodeScriptTokenizer(False, True)(MIXED)
UnicodeScriptTokenizer(True, True)(MIXED)
RegexTokenizer(r"\s+|\p{P}|\p{Han}", r"\S", True)(MIXED)
RegexTokenizer("x*")("abxc")
RegexReplace("(a)(b)", r"$2\$\1$0")("abab")
RegexReplace("(?<x>a)", "${x}${x}", False)("abab")
CaseFold()([MIXED, "Straße ＡΣς ﬁ İ a\xadb\u200bc ᾈ ǅ ℌ"])
NormalizeUTF8()([["ﬁ", MIXED]])
NormalizeUTF8(NormalizeForm.NFD)(MIXED)
BasicTokenizer(with_offsets=True)(MIXED + " [CLS]x [unused12] [unused]")
BasicTokenizer(True)(MIXED)
BasicTokenizer(keep_whitespace=True)("a  b, c")
BasicTokenizer(True, preserve_unused_token=False)("[CLS]")
BasicTokenizer(normalization_form=NormalizeForm.NFKC)("ﬁ e\u0301")
WordpieceTokenizer(V, with_offsets=True)(["unwanted", "zz", "éé"])
WordpieceTokenizer(V, max_bytes_per_token=3)(["unwanted", "éé", "a"])
WordpieceTokenizer(V, unknown_token="")(["unz", "a"])
BertTokenizer(V, lower_case=True)("Unwanted Cafés, 中 zz")
BertTokenizer(V, with_offsets=True)("[CLS] unwanted éé, 中")
JiebaTokenizer("hmm", "mp", JiebaMode.MIX, True)(CHINESE)
JiebaTokenizer("hmm", "mp", JiebaMode.MP, True)(CHINESE)
JiebaTokenizer("hmm", "mp", JiebaMode.HMM, True)(CHINESE)
with_words(JiebaTokenizer("hmm", "mp"))(CHINESE)
SentencePieceTokenizer(S, SPieceTokenizerOutType.INT)("hello z")
SentencePieceTokenizer(S, SPieceTokenizerOutType.STRING)("hello z")
PythonTokenizer(str.split)(A("a b"))
Lookup(V, "[UNK]")([["a", "zz"]])
Lookup(V, None, float32)("a")
Ngram([2, 3, 1], ("<", 5), (">", 1), "-")(["a", "b"])
Ngram(3)(["a", "b"])
SlidingWindow(2)([1, 2, 3])
ToNumber(int32)([" 12", "+3", "-4 "])
ToNumber(float32)(["1e3", ".1"])
Truncate(2)([[1, 2, 3], [4, 5, 6]])
TruncateSequencePair(5)([1, 2, 3, 4], [5, 6, 7, 8])
TruncateSequencePair(3)(["a"], ["b", "c", "d"])
AddToken("x", False)([["a"], ["b"]])
ToVectors(Vectors.from_file(W("e", "2 2\na 1 2\nb 3 4\n"), 1), [7, 8], True)(["A", "b"])
ToVectors(Vectors.from_file(W("e", "a 1 2\nb 3 4\na 5 6\n")))("a")
ToVectors(CharNGram.from_file(W("e", "2gram-#BEGIN#a 4 0\n4gram-#BEGIN#ab#END# 0 4\n")))(["ab", "z"])
Vocab.from_file(W("v", "a,1\nb;2\nc\n"), ",;", 2, ["x"], False).vocab()
Vocab.from_dataset(D(), None, (None, 2), 3, ["p"], False).vocab()
Vocab.from_dataset(D(), ["t"], (2, None), 9, ["p"], True).vocab()
V.tokens_to_ids(["a"]), V.tokens_to_ids(["zz", "a"]), V.ids_to_tokens(A([1, 99]))
to_str(to_bytes(A(["é"])))
WhitespaceTokenizer()(["a b"])
WhitespaceTokenizer(1)
RegexTokenizer("(")("a")
Lookup(V)("zz")
Lookup(V, "zz")("a")
Ngram([])
SlidingWindow(2, 1)([1, 2])
Truncate(0)
Vocab.from_list(["a"], ["a"])
Vocab.from_file("absent")
Vocab.from_file(W("v", "a\na\n"))
JiebaTokenizer("absent", "mp")
"""


def test_direct_calls(mindspore_python, tmp_path):
    assert_same_results(mindspore_python, tmp_path, CALLS, SETUP)
