"""`seqppl tag`, on a corpus in which each word has one tag."""

import gzip

import numpy as np
import pytest

import seqppl as sp
from seqppl.cli import main
from seqppl.cli._tag._corpus import Corpus

SENTENCES = [
    "Zoe\u0308 N I-PER,Bob N B-PER,ran V O",
    "we P O,met V O,Zoe\u0308 N I-PER",
    "Rome N I-LOC,fell V O",
]
TEXT = "".join(x.replace(",", "\n") + "\n\n" for x in SENTENCES)
CONLLU = (
    "# text = Zoe's ran\n1-2|Zoe's|_|_|_|_|_|_|_|_\n1|Zoe|Zoe|PROPN|_|_|3|nsubj|_|_\n"
    "2|'s|be|AUX|_|_|3|aux|_|_\n3|ran|run|VERB|_|_|0|root|_|SpaceAfter=No\n\n"
).replace("|", "\t")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tagger")
    (folder / "train.gz").write_bytes(gzip.compress((5 * TEXT).encode()))
    assert main(["tag", "--train", str(folder / "train.gz"), "--save", str(folder / "m")]) == 0
    return str(folder / "m")


@pytest.fixture
def tag(tmp_path, capsysbinary):
    """Runs the command on a file of this text, and gives its status and both streams."""

    def run(text, *flags):
        (path := tmp_path / "in.txt").write_bytes(text.encode())
        capsysbinary.readouterr()
        status = main(["tag", *(str(path) if x == "IN" else str(x) for x in flags)])
        return status, *(stream.decode() for stream in capsysbinary.readouterr())

    return run


def test_the_scheme_is_found_and_saved_with_the_columns(model):
    saved = sp.load(model)
    assert saved["fit"].model.describe().endswith("IOB1")
    assert saved["columns"] == {"word": "1", "features": ["2"], "tag": "3"}


@pytest.mark.parametrize(("space", "end"), [(" ", "\n"), ("\t", " \r\n"), ("  ", "\r")])
def test_each_line_comes_back_as_it_was_with_its_tag(tag, model, space, end):
    lines = ["\ufeff-DOCSTART- -X- O", *TEXT.splitlines()]
    text = "".join(line.replace(" ", space) + end for line in lines)
    status, out, err = tag(text, "IN", "--model", model)
    tagged = [x and f"{x.replace(' ', space)}{space[0]}{x.split()[-1]}" for x in lines]
    assert (status, out) == (0, "".join(line + end for line in tagged))
    assert "Token accuracy 100.00%. Span F1 100.00%." in err


def test_scores_and_probabilities(tag, model, tmp_path):
    text = "Token POS Label\n" + TEXT.replace("B-PER", "I-PER")
    out = tag(text, "IN", "--model", model, "--probabilities", "--out", tmp_path / "out")[1]
    # Of 3 true spans and 4 predicted ones, 2 are right.
    assert "Token accuracy 87.50%. Span F1 57.14%." in out
    names = ["token", "pos", "label", "predicted", "probability"]
    frame, saved = sp.datasets.read_conll(tmp_path / "out", names), sp.load(model)
    frame = frame.rename(columns={"token": "word", "pos": "extra1"})
    data = sp.Sequences.from_frame(frame, observations=["word", "extra1"], by="sentence")
    marginals = saved["fit"].infer(sp.features.extract(data, *saved["templates"])).marginals()
    assert frame["probability"].astype(float).tolist() == pytest.approx(
        np.vstack(marginals).max(1), abs=1e-4
    )


def test_a_file_without_true_tags(tag, model):
    status, out, err = tag("# id = 1\nRome N\nfell V", "IN", "--model", model)
    assert (status, out) == (0, "# id = 1\nRome N I-LOC\nfell V O")
    assert "no scores" in err


def rearranged(form):
    """`TEXT` with the cells of each line, and its number in the sentence, laid out as `form`."""
    lines = (enumerate(sentence.split(","), 1) for sentence in SENTENCES)
    return "\n".join(
        "".join(form.format(*line.split(), n=n) + "\n" for n, line in each) for each in lines
    )


@pytest.mark.parametrize(
    ("form", "flags", "truth"),
    [
        ("{0} {1} B-NP {2}", "", 4),
        ("{0} {1} {2} O", "", 3),
        ("{0} {1} B-NP", "", None),
        ("{n} {0} {1}", "--word 2 --features 3", None),
        ("{2} {1} {0}", "--word 3", 1),
    ],
)
def test_the_true_tags_are_found_among_other_columns(tag, model, form, flags, truth):
    _, out, err = tag(rearranged(form), "IN", "--model", model, *flags.split())
    assert out == rearranged(form + " {2}")
    assert (f"in column {truth}." in err and "F1 100.00%" in err) if truth else "no scores" in err


def test_new_words_beside_a_column_of_one_known_word_are_tagged(tag, model):
    assert tag("Oslo N we\nwon V we\n", "IN", "--model", model)[0] == 0


@pytest.mark.parametrize(("header", "form"), [("", "{n} {0} {2}"), ("doc word tag\n", "a {0} {2}")])
def test_a_column_before_the_words_is_not_read_as_them(tmp_path, header, form):
    (tmp_path / "in").write_text(header + rearranged(form))
    assert Corpus(tmp_path / "in", "utf-8", None).usual_columns() == ("2", [], "3")


def test_conllu_keeps_its_line_ends_multiword_tokens_and_empty_nodes(tmp_path):
    node = "3.1\tran\trun\tVERB\t_\t_\t_\t_\t3:conj\t_\n"
    text = (CONLLU[:-1] + node).replace("\n", "\r\n")
    (path := tmp_path / "in").write_bytes(text.encode())
    tagged = Corpus(path, "utf-8", None).with_tags("upos", "XYZ", None)
    old, new = text.split("\r\n"), tagged.decode().split("\r\n")
    assert new[:2] + new[5:] == old[:2] + old[5:]
    assert new[4] == old[4].replace("VERB", "Z") + "|OriginalUPOS=VERB"


def test_no_file_of_the_users_is_replaced_by_mistake(tag, model, tmp_path):
    (tmp_path / "dev").write_text(TEXT)
    assert "only a saved model" in tag(TEXT, "--train", "IN", "--save", tmp_path / "dev")[2]
    (tmp_path / "link").hardlink_to(tmp_path / "in.txt")
    assert "would overwrite" in tag(TEXT, "IN", "--model", model, "--out", tmp_path / "link")[2]
    assert (tmp_path / "dev").read_text() == (tmp_path / "link").read_text() == TEXT


@pytest.mark.slow
def test_conllu_gets_the_tag_in_its_column_and_keeps_the_old_one(tag, tmp_path):
    (tmp_path / "train").write_text(5 * CONLLU)
    text = CONLLU.replace("PROPN", "_").replace("VERB", "NOUN")
    _, out, err = tag(text, "IN", "--train", tmp_path / "train")
    assert out == CONLLU.replace("aux\t_\t_", "aux\t_\tOriginalUPOS=AUX").replace(
        "=No", "=No|OriginalUPOS=NOUN"
    )
    assert "Token accuracy 50.00%." in err and "Span" not in err


@pytest.mark.thorough
def test_tags_that_break_their_scheme_are_named(tag):
    status, out, err = tag(5 * TEXT + "fell V B-LOC\n", "--train", "IN")
    assert status == 0 and "Largest weights" in out
    assert "breaks IOB1 in 1 place, first with 'B-LOC' on line 56" in err


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", "", "Give either --train"),
        (TEXT, "--train IN --scheme BIO", "breaks BIO in 3 places, first with 'I-PER' on line 1"),
        (TEXT, "--train IN --scheme IOB", "must be one of"),
        (TEXT, "--train IN --features 2,3", "Column 3 holds the tags"),
        (TEXT, "--train IN --tag 7", "no column '7' for --tag"),
        (TEXT, "--train IN --l2 -1", "--l2 must be"),
        (TEXT, "--train IN --save IN", "would overwrite"),
        (TEXT, "--train IN --probabilities", "needs a file to tag"),
        (TEXT, "IN --model MODEL --out IN", "would overwrite"),
        (TEXT, "IN --model MODEL --l1 0", "--l1 needs --train"),
        (TEXT + "fell O\n", "--train IN", "Line 12 "),
        ("Rome\nfell\n", "--train IN", "no column of tags"),
        ("Rome\nfell\n", "IN --model MODEL", "reads column 2 as a feature"),
        ("Rome I-LOC\nfell O\n", "IN --model MODEL", "holds tags or nothing"),
        (rearranged("{n} {0} {1} {2}"), "IN --model MODEL", "numbers the tokens"),
        (rearranged("{2} {1} {0}"), "IN --model MODEL", "from column 1 is in column 3"),
        (rearranged("{0} lemma {1} {2}"), "IN --model MODEL", "from column 2 is in column 3"),
        (CONLLU, "IN --model MODEL", "the tagger reads 1 column"),
        (CONLLU, "--train IN --tag xpos", "0 different values"),
    ],
    ids=lambda value: value[:24],
)
def test_mistakes_are_named(tag, model, text, flags, message):
    status, _, err = tag(text, *(model if x == "MODEL" else x for x in flags.split()))
    assert status == 2 and message in err


def test_another_saved_object_is_refused(tag, tmp_path):
    sp.save(sp.CRF(), tmp_path / "crf")
    assert "not saved by seqppl tag" in tag(TEXT, "IN", "--model", tmp_path / "crf")[2]
