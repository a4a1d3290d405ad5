import numpy as np
import pytest
from sklearn.svm import SVC

from hblemo_sampler.svm import datasets

HABERMAN = "41,60,0,1\n57,66,12,2\n63,59,3,1\n"
WISCONSIN = "901,1,2,3,4,5,6,7,8,9,2\n902,9,8,7,6,5,?,3,2,1,4\n903,10,8,7,6,5,4,3,2,1,4\n"


@pytest.mark.parametrize(
    "text",
    [
        HABERMAN,
        HABERMAN.rstrip(),
        "\ufeff" + HABERMAN.replace("\n", "\r\n"),
    ],
)
def test_haberman_reads_the_same_with_any_line_ends(tmp_path, text):
    (tmp_path / "haberman.data").write_bytes(text.encode())
    for path in tmp_path, str(tmp_path / "haberman.data"):
        X, y = datasets.load_haberman(path)
        assert X.tolist() == [[41, 60, 0], [57, 66, 12], [63, 59, 3]]
        assert y.tolist() == [0, 1, 0]


def test_wisconsin_loses_its_id_and_drops_or_keeps_incomplete_rows(tmp_path):
    (tmp_path / "w.csv").write_text(WISCONSIN)
    X, y = datasets.load_wisconsin(tmp_path / "w.csv")
    assert X.tolist() == [[1, 2, 3, 4, 5, 6, 7, 8, 9], [10, 8, 7, 6, 5, 4, 3, 2, 1]]
    assert y.tolist() == [0, 1]
    X, y = datasets.load_wisconsin(tmp_path / "w.csv", drop_missing=False)
    assert np.argwhere(np.isnan(X)).tolist() == [[1, 5]]
    assert y.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (WISCONSIN.replace("?", "1").encode(), "must have 4 columns"),
        (b"41,60,0,1\n57,old,12,2\n", "'old'"),
        (b"41,60,0,1\n57,,12,2\n", "Cannot read"),
        (b"41,60,0,1\n57,?,12,2\n", "Cannot read"),
        (b"41,60,0,1\n57,nan,12,2\n", "Cannot read"),
        (b"41,60,0,1\n57,12,2\n", "Cannot read"),
        (b"41,60,0,0\n", "the last a class of"),
        (b"<html>Not found</html>", "Cannot read"),
        (HABERMAN.replace(",", ";").encode(), "Cannot read"),
        (HABERMAN.encode("utf-16"), "Cannot read"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "haberman.data").write_bytes(content)
    with pytest.raises(ValueError, match=f"{message}.*pass it unchanged"):
        datasets.load_haberman(tmp_path)


def test_a_missing_file_says_what_to_download(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"Download haberman\.data"):
        datasets.load_haberman(tmp_path)


def test_the_uci_files_have_their_published_counts(reference_data):
    uci = reference_data / "uci"
    for (X, y), width, counts in [
        (datasets.load_haberman(uci), 3, [225, 81]),
        (datasets.load_wisconsin(uci), 9, [444, 239]),
        (datasets.load_wisconsin(uci, drop_missing=False), 9, [458, 241]),
    ]:
        assert (X.shape[1], np.bincount(y).tolist()) == (width, counts)


def test_iris_labels_the_second_species_one():
    X, y = datasets.load_iris(("virginica", "setosa"))
    assert np.bincount(y).tolist() == [50, 50]
    assert X[y == 1, 2].max() < 2 < X[y == 0, 2].min()  # setosa's petals are the short ones
    with pytest.raises(ValueError, match="two of"):
        datasets.load_iris(("setosa", "rose"))


@pytest.mark.parametrize(
    ("make", "by_a_line", "by_a_curve"),
    [
        (datasets.make_separable, True, True),
        (datasets.make_nonseparable, False, True),
        (datasets.make_noisy, False, False),
    ],
)
def test_generated_sets_are_seeded_and_as_separable_as_named(make, by_a_line, by_a_curve):
    X, y = make(400, seed=1)
    np.testing.assert_array_equal(X, make(400, seed=1)[0])
    assert not np.array_equal(X, make(400, seed=2)[0])
    assert (SVC(C=1000, kernel="linear").fit(X, y).score(X, y) == 1) == by_a_line
    assert (SVC(C=1000).fit(X, y).score(X, y) == 1) == by_a_curve
