"""Files of ratings and of analogies, as people save them."""

import pytest

from sklearn_decentral.embedding.vectors._questions import read_questions
from sklearn_decentral.embedding.vectors._ratings import read_ratings

PAIRS = [("cat", "dog", 7.5), ("car", "bus", 8.25), ("cat", "1990", 0.5), ("bus", "dog", 1.0)]
QUESTIONS = [["man", "men", "cat", "cats"], ["dog", "dogs", "car", "cars"]]


def write(folder, above, line, rows):
    lines = [line.format(*row, i=i) for i, row in enumerate(rows)]
    (path := folder / "file").write_text(above + "\n".join(lines), "utf-8")
    return path


@pytest.mark.parametrize(
    ("above", "line"),
    [
        ("", "{0}\xa0 {1}\t{2}"),
        ("", "{i},{0}\0,{1},{2}"),
        ("", "{2};{0};{1}"),
        ("", "{0}\t{1}\tV\t{2}\tsynonyms"),
        ("", "{0}\t{1}\t{2}\t9\t3"),
        ("Ratings from 2002\n\n", "{0}\t{1}\t{2}"),
        ("Ratings,,\n,,\nWord 1,Word 2,Human (mean)\n", " {0}\xa0,{1} ,{2}"),
        ("Our own ratings\nword1 word2 score\n", "{0} {1} {2}"),
        (",word1,word2,similarity\n", "{i},{0},{1},{2}"),
        (",0,1,2\n", "{i},{0},{1},{2}"),
        ('"left" "right" "value"\n', '"{i}" "{0}" "{1}" {2}'),
        ("id,score,pos,word1,word2\n", "p{i},{2},noun,{0},{1}"),
        ("word1,word2,frequency,sd,similarity\n", "{0},{1},3{i},0.2,{2}"),
        ("Word 1,Word 2,Human (mean),1,2\n", "{0},{1},{2},9,3"),
        ("word1\tword2\tPOS\tSimLex999\tSimAssoc333\tSD(SimLex)\n", "{0}\t{1}\tN\t{2}\t1\t0.4"),
    ],
)
def test_layouts_of_ratings(tmp_path, above, line):
    assert read_ratings(write(tmp_path, above, line, PAIRS)) == PAIRS


@pytest.mark.parametrize("mark", " ;\t")
def test_decimal_commas(tmp_path, mark):
    rows = [(a, b, str(rating).replace(".", ",")) for a, b, rating in PAIRS]
    assert read_ratings(write(tmp_path, "", mark.join(["{}"] * 3), rows)) == PAIRS


@pytest.mark.parametrize(
    ("above", "line", "message"),
    [
        ("cat,bus,about 6.5\n", "{0},{1},{2}", "Line 1 "),
        ("cat,bus,\n", "{0},{1},{2}", "Line 1 "),
        ("word1,word2,score\ncat,bus,n/a\n", "{0},{1},{2}", "Line 2 "),
        ("word1,word2,score\ncat,bus,7,5\n", "{0},{1},{2}", "Line 2 "),
        ("word1,word2,left,right\n", "{0},{1},{2},3", "which column"),
        ("", "{i},{0},{1}x", "which column"),
        ("", "noun,{0},{1}x,{2}", "several columns of words"),
    ],
)
def test_doubtful_ratings_are_refused(tmp_path, above, line, message):
    with pytest.raises(ValueError, match=message):
        read_ratings(write(tmp_path, above, line, PAIRS))


@pytest.mark.parametrize(
    ("above", "line", "section"),
    [
        ("Questions\n", "{0} {1}\xa0{2}\t{3}", ""),
        ("Our analogy test set\n: plural\n", "{0} {1} {2} {3}", "plural"),
        (": plural,,,\n", "{0}, {1},{2},{3}", "plural"),
        ("", "{i}\t{0}\t{1}\t{2}\t{3}", ""),
        ("Title\na b c d\n", "{0} {1} {2} {3}", ""),
        (",0,1,2,3\n", "{i},{0},{1},{2},{3}", ""),
        (",type,target,word1,word2,word3\n", "{i},plural,{3},{0},{1},{2}", "plural"),
        ("word4;word3;word2;word1\n", "{3};{2};{1};{0}", ""),
    ],
)
def test_layouts_of_questions(tmp_path, above, line, section):
    read = read_questions(write(tmp_path, above, line, QUESTIONS), QUESTIONS[0])
    assert list(read) == [(section, words) for words in QUESTIONS]
