"""Tokenizers and their offsets, against values worked out by hand and against the libraries behind them."""

import pickle

import jieba
import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from support import firsts

import feedline as ds
from feedline import text
from feedline.ops.transforms.text import common

VOCAB = text.Vocab.from_list(["[UNK]", "[CLS]", "un", "##want", "##ed", "cafe", "##s", "中", ",", "é", "##é", "@@ed"])
TEXTS = st.text(st.sampled_from("aB \t\n,.[]1éÉ\u0301中あ😀\u200b\x1c\xa0\0ﬁ한"), max_size=20)


@pytest.mark.parametrize(
    ("tokenizer", "value", "expected"),
    [
        (text.WhitespaceTokenizer(), " a\xa0b\x1cc\n", ["a", "b\x1cc"]),
        (text.UnicodeCharTokenizer(), "é 😀", ["é", " ", "😀"]),
        (text.UnicodeScriptTokenizer(), "a1, ,b あア", ["a", "1,", ",", "b", "あ", "ア"]),
        (text.UnicodeScriptTokenizer(True), "да  no", ["да", "  ", "no"]),
        (text.RegexTokenizer(",+", ","), "a,,b,c", ["a", "b", ",", "c"]),
        (text.RegexTokenizer(r"\p{Han}", r"\p{Han}"), "a中文b", ["a", "中", "文", "b"]),
        (text.RegexTokenizer("(?=[A-Z])"), "camelCase", ["camel", "Case"]),
        (text.BasicTokenizer(), "Café$5[unused3]x\0y", ["Café", "$", "5", "[unused3]", "xy"]),
        (text.BasicTokenizer(True, preserve_unused_token=False), "É[CLS]", ["e", "[", "cls", "]"]),
        (text.BasicTokenizer(keep_whitespace=True), "a  b", ["a", "  ", "b"]),
        (text.BasicTokenizer(normalization_form=text.NormalizeForm.NFKC), "ﬁe\u0301，", ["fié", ","]),
        (text.WordpieceTokenizer(VOCAB), ["unwanted", "unz", ""], ["un", "##want", "##ed", "[UNK]"]),
        (text.WordpieceTokenizer(VOCAB, "@@"), "uned", ["un", "@@ed"]),
        (text.WordpieceTokenizer(VOCAB, "##", 3, "?"), ["éé", "é"], ["?", "é"]),
        (text.WordpieceTokenizer(VOCAB, "##", 2**32 - 1, ""), ["unz", "uns"], ["unz", "un", "##s"]),
        (text.BertTokenizer(VOCAB, lower_case=True), "[CLS]Cafés,中x", ["[CLS]", "cafe", "##s", ",", "中", "[UNK]"]),
        (text.PythonTokenizer(lambda line: reversed(line.split())), "é b".encode(), ["b", "é"]),
        (text.BertTokenizer(VOCAB), " ", []),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_tokens(tokenizer, value, expected):
    assert tokenizer(value).tolist() == expected
    assert firsts(ds.GeneratorDataset(lambda: [(value,)] * 2, ["x"]).map(tokenizer)) == [expected] * 2


@given(TEXTS)
def test_offsets_cut_the_tokens_out_of_the_bytes(line):
    for make in (
        text.WhitespaceTokenizer,
        text.UnicodeCharTokenizer,
        text.UnicodeScriptTokenizer,
        lambda **options: text.RegexTokenizer(r"\s|\p{P}", ",", **options),
        lambda **options: text.JiebaTokenizer(None, None, text.JiebaMode.HMM, **options),
    ):
        tokens, starts, ends = make(with_offsets=True)(line)
        assert starts.dtype == ends.dtype == np.uint32
        assert tokens.tolist() == make()(line).tolist() == [line.encode()[a:b].decode() for a, b in zip(starts, ends)]


@given(TEXTS, st.booleans(), st.booleans(), st.sampled_from(text.NormalizeForm))
def test_offsets_change_no_token(line, lower, spaces, form):
    tokens, starts, ends = text.BasicTokenizer(lower, spaces, form, with_offsets=True)(line)
    assert tokens.tolist() == text.BasicTokenizer(lower, spaces, form)(line).tolist()
    assert (starts < ends).all()


def test_offsets_of_pieces():
    line = "Unwant\u200bed  CAFÉS,[CLS] éz"
    tokens, starts, ends = text.BertTokenizer(VOCAB, lower_case=True, with_offsets=True)(line)
    assert tokens.tolist() == ["un", "##want", "##ed", "cafe", "##s", ",", "[CLS]", "[UNK]"]
    originals = [line.encode()[start:end].decode() for start, end in zip(starts, ends)]
    assert originals == ["Un", "want", "ed", "CAFÉ", "S", ",", "[CLS]", "éz"]
    in_words = text.WordpieceTokenizer(VOCAB, with_offsets=True)(["éé", "unz"])
    assert [part.tolist() for part in in_words] == [["é", "##é", "[UNK]"], [0, 2, 0], [2, 4, 3]]


def test_what_a_tokenizer_remembers_is_bounded_and_stays_home(monkeypatch):
    monkeypatch.setattr(common, "MOST_WORDS", 10)
    tokenizer = text.BertTokenizer(VOCAB)
    size = len(pickle.dumps(tokenizer))
    assert tokenizer(" ".join(f"cafes x{n}" for n in range(50))).tolist() == ["cafe", "##s", "[UNK]"] * 50
    assert len(tokenizer._known) <= 10
    assert len(pickle.dumps(tokenizer)) <= size


@pytest.mark.parametrize(
    ("tokenizer", "value", "words"),
    [
        (text.WhitespaceTokenizer(), ["a", "b"], "one string per row"),
        (text.BasicTokenizer(), b"a", "to_str"),
        (text.WordpieceTokenizer(VOCAB), [1], "expected strings"),
        (text.PythonTokenizer(str.upper), "a", "must return a list"),
    ],
)
def test_bad_values(tokenizer, value, words):
    with pytest.raises(RuntimeError, match=words):
        tokenizer(value)


@pytest.fixture
def chinese(tmp_path):
    moves = ["-99 -0.5 -0.9 -99", "-0.6 -99 -99 -0.8", "-99 -0.3 -1.2 -99", "-0.7 -99 -99 -0.7"]
    model = ["# start", "-0.3 -99 -99 -1.4", *moves, "杭:-1,很:-9", "研:-1", "中:-1", "很:-1,好:-1,杭:-9"]
    (tmp_path / "hmm").write_text("\ufeff" + "\r\n".join(model), "utf-8")
    (tmp_path / "words").write_text("\ufeff今天 100 n\r\n天气\t100\r\n\r\n今天天气 3 n\r\n很 50 d\r\n好 50 a", "utf-8")
    return tmp_path / "hmm", tmp_path / "words"


def test_jieba_modes_and_added_words(chinese, tmp_path):
    line = "今天天气很好杭研 v2"
    mixed = text.JiebaTokenizer(*chinese)
    assert mixed(line).tolist() == ["今天", "天气", "很", "好", "杭研", " ", "v2"]
    by_words = text.JiebaTokenizer(*chinese, text.JiebaMode.MP)
    assert by_words(line).tolist() == ["今天", "天气", "很", "好", "杭", "研", " ", "v", "2"]
    mixed.add_word("很好")
    mixed.add_dict({"今天天气": 9999})
    assert pickle.loads(pickle.dumps(mixed))(line).tolist() == ["今天天气", "很好", "杭研", " ", "v2"]
    (tmp_path / "user").write_text("好杭 500 n\n\nv2\n", "utf-8")
    by_words.add_dict(tmp_path / "user")
    assert by_words(line).tolist() == ["今天", "天气", "很", "好杭", "研", " ", "v2"]


def test_jieba_refusals(chinese):
    with pytest.raises(ValueError, match="words is no hidden Markov model"):
        text.JiebaTokenizer(chinese[1], None)
    with pytest.raises(ValueError, match="hmm, line 1"):
        text.JiebaTokenizer(None, chinese[0])
    with pytest.raises(ValueError, match="uses no dictionary"):
        text.JiebaTokenizer(*chinese, text.JiebaMode.HMM).add_word("很好")


def test_jieba_on_its_own_model(chinese, tmp_path):
    line = "他来到了网易杭研大厦，今天天气真不错"
    theirs = jieba.Tokenizer(str(tmp_path / "plain"))
    theirs.tmp_dir = str(tmp_path)
    (tmp_path / "plain").write_text("来到 9\n大厦 9\n今天 9\n天气 9\n", "utf-8")
    assert text.JiebaTokenizer(None, tmp_path / "plain")(line).tolist() == theirs.lcut(line)


@pytest.mark.parametrize("kind", text.SentencePieceModel, ids=lambda kind: kind.name)
def test_sentencepiece(tmp_path, kind):
    lines = ["the cat sat on the mat", "a dog sat on a log", "the dog and the cat"] * 5
    (tmp_path / "lines").write_text("\n".join(lines))
    size = {"WORD": 12, "CHAR": 17}.get(kind.name, 20)
    vocab = text.SentencePieceVocab.from_file([tmp_path / "lines"], size, 1.0, kind, {"pad_id": 3})
    data = ds.NumpySlicesDataset({"text": lines}, shuffle=False)
    assert data.build_sentencepiece_vocab(["text"], size, 1.0, kind, {"pad_id": 3}).to_plain() == vocab.to_plain()
    text.SentencePieceVocab.save_model(vocab, tmp_path, "m.model")
    theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / "m.model"))
    assert theirs.pad_id() == 3
    ids = text.SentencePieceTokenizer(tmp_path / "m.model", text.SPieceTokenizerOutType.INT)
    assert firsts(data.map(ids)) == theirs.encode(lines)
    pieces = text.SentencePieceTokenizer(vocab.from_plain(vocab.to_plain()), text.SPieceTokenizerOutType.STRING)
    assert pieces("the zoo").tolist() == theirs.encode("the zoo", out_type=str)


def test_sentencepiece_refusals(tmp_path):
    (tmp_path / "short").write_text("abc")
    train = text.SentencePieceVocab.from_file
    with pytest.raises(RuntimeError, match="too high"):
        train([tmp_path / "short"], 999, 1.0, text.SentencePieceModel.UNIGRAM, {})
    with pytest.raises(RuntimeError, match=r"cannot read .*absent"):
        train([tmp_path / "short", tmp_path / "absent"], 7, 1.0, text.SentencePieceModel.CHAR, {})
    for model in (tmp_path / "short", text.SentencePieceVocab()):
        with pytest.raises(RuntimeError, match="cannot load"):
            text.SentencePieceTokenizer(model, text.SPieceTokenizerOutType.INT)
