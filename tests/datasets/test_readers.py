import bz2
import gzip
import lzma

import pandas as pd
import pytest

from seqppl.datasets import read_conll, read_conllu

CONLL = '-DOCSTART- O\n\n# B-NP\nNA I-NP\n\n\ncafé B-NP\n" O\n007 O'
CONLLU = """# text = Don't go
1-2|Don't|_|_|_|_|_|_|_|_
1|Do|do|AUX|_|_|3|aux|_|_
2|n't|not|PART|_|_|3|advmod|_|_
3|go on|_|VERB|_|_|0|root|_|_
3.1|go|go|VERB|_|_|_|_|_|_

1|_|_|SYM|_|_|_|_|_|_
""".replace("|", "\t")


def saved(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "corpus.txt").write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize(
    "text",
    [
        CONLL,
        "\ufeff" + CONLL.replace("\n", "\r\n"),
        CONLL.replace(" ", "\t").replace("\n", "\t\n"),
        CONLL.replace(" ", "   ") + "\n\n",
        CONLL.replace("é", "e\u0301"),
        "word chunk\n" + CONLL,
        CONLL.replace("\n\n\n", "\n-DOCSTART- -DOCSTART- O\n"),
        CONLL.replace("\n\n", "\n\n# newdoc id = a\n# sent_id = 1\n", 1),
    ],
)
def test_columns_are_read_as_text_however_they_are_saved(tmp_path, text):
    assert read_conll(saved(tmp_path, text), ["word", "chunk"]).to_dict("list") == {
        "sentence": [0, 0, 1, 1, 1],
        "word": ["#", "NA", "café", '"', "007"],
        "chunk": ["B-NP", "I-NP", "B-NP", "O", "O"],
    }


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("XZ", lzma)])
def test_compressed_files_are_read(tmp_path, suffix, module):
    (path := tmp_path / f"corpus.{suffix}").write_bytes(module.compress(CONLL.encode()))
    assert read_conll(path, ["word", "chunk"])["word"].tolist() == ["#", "NA", "café", '"', "007"]
    path.write_bytes(module.compress(CONLLU.encode()))
    assert read_conllu(path)["form"].tolist() == ["Do", "n't", "go on", "_"]


def test_metadata_with_as_many_words_as_columns_is_no_token(tmp_path):
    frame = read_conll(saved(tmp_path, "# id = 1\n# # B-NP O\n"), list("abcd"))
    assert frame.to_numpy().tolist() == [[0, "#", "#", "B-NP", "O"]]


def test_comments_above_a_sentence_are_told_from_tokens(tmp_path):
    text = "# Sentence 1\n#\tSYM\tO\n#tag\tX\tO\n\n# The second of two\n#\tSYM\tO\na\tDT\tO\n"
    assert read_conll(saved(tmp_path, text), list("abc"))["a"].tolist() == ["#", "#tag", "#", "a"]
    frame = read_conll(saved(tmp_path, "# newdoc\n# newpar\n# O\n"), list("ab"))
    assert frame.to_numpy().tolist() == [[0, "#", "O"]]


def test_conllu_keeps_only_words(tmp_path):
    frame = read_conllu(saved(tmp_path, CONLLU))
    assert frame["form"].tolist() == ["Do", "n't", "go on", "_"]
    assert frame["sentence"].tolist() == [0, 0, 0, 1]
    assert frame["lemma"].isna().tolist() == [False, False, True, False]
    assert frame["head"].tolist() == [3, 3, 0, pd.NA]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("a O\nb c O", "utf-8", "Line 2 .* 3 columns"),
        ("# a long comment\na O", "utf-8", 'comment="#"'),
        ("\n\n", "utf-8", "no tokens"),
        (CONLL, "cp1252", "name its encoding"),
    ],
)
def test_broken_columns_are_named(tmp_path, text, encoding, message):
    with pytest.raises(ValueError, match=message):
        read_conll(saved(tmp_path, text, encoding), ["word", "chunk"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONLLU.replace("\t0\t", f"\t{10**30}\t"), "Line 5 .* head"),
        (CONLLU.replace("\t", " "), "Line 2 .* tabs"),
        (CONLLU.replace("\n\n", "\n"), "the id 4"),
    ],
)
def test_broken_conllu_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read_conllu(saved(tmp_path, text))
