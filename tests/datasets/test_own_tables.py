"""CSV files as people save them."""

import gzip

import numpy as np
import pytest
from dataset_files import assert_holds, assert_same, csv_text, made_up

from dnnkit.datasets import files, from_arrays, load
from dnnkit.datasets.dataset import locate

IMAGES, LABELS = made_up(12)
CLEAN = csv_text(IMAGES, LABELS)
BARE = csv_text(IMAGES, LABELS, header=False)
EXPECTED = from_arrays(IMAGES, LABELS)


@pytest.fixture
def save(tmp_path):
    def save(content, name="mine.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


def each_line(change, text=CLEAN):
    return "".join(change(i, line) + "\n" for i, line in enumerate(text.splitlines()))


def with_cell(row, column, cell, text=CLEAN):
    rows = [line.split(",") for line in text.splitlines()]
    rows[row - 1][column - 1] = cell
    return "".join(",".join(cells) + "\n" for cells in rows)


def with_columns_sorted_by_heading():
    table = np.array([line.split(",") for line in CLEAN.splitlines()])
    return "\n".join(map(",".join, table[:, table[0].argsort()]))


@pytest.mark.parametrize("label", ["first", "last"])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", ", "])
def test_label_header_and_delimiter(save, label, header, delimiter):
    text = csv_text(IMAGES, LABELS, label=label, header=header, delimiter=delimiter)
    assert_same(load(save(text)), EXPECTED)


FORMS = {
    "byte-order mark": "\ufeff" + BARE,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \n"),
    "empty rows": CLEAN + "," * 36 + "\n",
    "title": "Digits, class 4b, 2024\n\n" + CLEAN,
    "padded title": "Digits" + "," * 36 + "\n" + BARE,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "quotes": each_line(lambda i, line: '"' + line.replace(",", '","') + '"'),
    "pandas' index": each_line(lambda i, line: f"{i - 1 if i else ''},{line}"),
    "id column": each_line(lambda i, line: f"{f'img{i}' if i else 'Id'},{line}"),
    "numbered headings": ",".join(map(str, range(37))) + "\n" + BARE,
    "label and numbered headings": CLEAN.replace("pixel", ""),
    "sorted headings": with_columns_sorted_by_heading(),
    "fractions": csv_text(IMAGES / 255, LABELS),
    "savetxt": csv_text(IMAGES, LABELS * 1.0, header=False, number="{:.18e}".format),
    "decimal commas": csv_text(IMAGES / 255, LABELS * 1.0, delimiter=";").replace(".", ","),
}


@pytest.mark.parametrize("form", FORMS)
def test_untidy_files_give_the_clean_result(save, form):
    assert_same(load(save(FORMS[form])), EXPECTED)


def test_gzipped(save):
    assert_same(load(save(gzip.compress(CLEAN.encode()), "MINE.CSV.GZ")), EXPECTED)


@pytest.mark.parametrize("label", ["first", "last"])
def test_names_as_labels(save, label):
    names = np.array(['"cat, wild"', "café", "猫"])[LABELS]
    data = load(save(csv_text(IMAGES, names, label=label, header=False)))
    assert_same(data, from_arrays(IMAGES, np.char.strip(names, '"')))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for(save, encoding):
    path = save(csv_text(IMAGES, np.array(["a", "b", "é"])[LABELS]).encode(encoding))
    with pytest.raises(ValueError, match=f'encoding="{encoding}"'):
        load(path)
    assert load(path, encoding=encoding).classes == ("a", "b", "é")


def test_two_likely_label_columns_are_asked_about(save):
    images = IMAGES.copy()
    images[:, 0, -1, -1] = np.arange(12) % 2
    path = save(csv_text(images, LABELS, header=False))
    with pytest.raises(ValueError, match='label="first" or label="last"'):
        load(path)
    assert_same(load(path, label="first"), from_arrays(images, LABELS))


@pytest.mark.parametrize("label", ["first", "last"])
def test_labels_are_told_from_the_corners_of_photographs(save, label):
    images = np.random.default_rng(0).integers(0, 256, (40, 1, 4, 4))
    labels = np.arange(40) % 10
    text = csv_text(images, labels, label=label, header=False)
    assert_same(load(save(text)), from_arrays(images, labels))


@pytest.mark.parametrize("classes", [("-1", "1", "5"), ("0", "1", "X")])
def test_classes_make_names_of_labels_that_look_like_numbers(save, classes):
    path = save(csv_text(IMAGES, np.array(classes)[LABELS]))
    with pytest.raises(ValueError, match="classes="):
        load(path)
    assert_same(load(path, classes=classes), from_arrays(IMAGES, LABELS, classes=classes))


def test_a_second_file_is_the_test_split_and_rows_count_as_in_a_spreadsheet(save):
    test = save("A title\n\n" + csv_text(IMAGES[:3], LABELS[:3]), "test.csv")
    data = load(save(CLEAN), test=test)
    assert_holds(data.train, IMAGES, LABELS)
    assert_holds(data.test, IMAGES[:3], LABELS[:3])
    assert locate(data.test, 1) == f"{test}, row 5"


FAULTS = {
    "row 5, column 9: the pixel 'oops'": with_cell(5, 9, "oops"),
    "row 1, column 9: the pixel ''": with_cell(1, 9, "", BARE),
    "row 5, column 9: the pixel '1e60'": with_cell(5, 9, "1e60"),
    "row 5: the pixel 'x'": with_cell(5, 37, "x"),
    "row 5: the pixel nan": with_cell(5, 9, "NaN"),
    "row 5: the pixel 300 is outside 0..255": with_cell(5, 9, "300"),
    "row 5: .* missing": with_cell(5, 1, "NA"),
    "row 5: the label '2x' is not a number": with_cell(5, 1, "2x"),
    "row 5: .* over the limit of 256": with_cell(5, 1, "x" * 300),
    "row 5: .* quote left open": with_cell(5, 37, '"0'),
    "row 13 has 35 cells, but the table has 37": CLEAN[:-5],
    "every row needs a label": each_line(lambda i, line: line.partition(",")[2]),
    "found no image": CLEAN.splitlines()[0],
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_reported_with_file_and_row(save, message):
    with pytest.raises(ValueError, match=f"mine.csv.*{message}"):
        load(save(FAULTS[message]))


def test_a_file_over_the_limit_is_refused_unread(save):
    path = save(b"\xff")  # Reading it would give another error.
    with path.open("ab") as stream:
        stream.truncate(files.SIZE_LIMIT + 1)
    with pytest.raises(ValueError, match="over the limit of 2 GiB"):
        load(path)


@pytest.mark.parametrize("text", [BARE * 200, "\n" * 200_000], ids=["rows", "blank"])
def test_a_small_gzip_of_too_much_is_refused(save, monkeypatch, text):
    monkeypatch.setattr(files, "SIZE_LIMIT", 100_000)
    with pytest.raises(ValueError, match="over the limit"):
        load(save(gzip.compress(text.encode()), "mine.csv.gz"))


def test_an_endless_line_is_refused(save):
    with pytest.raises(ValueError, match="a line of over 16,777,216 characters"):
        load(save(gzip.compress(b"0," * 2**24, 1), "mine.csv.gz"))


def test_other_files_and_missing_ones_are_explained(save, tmp_path):
    with pytest.raises(ValueError, match="Save a spreadsheet as CSV"):
        load(save("", "mine.xlsx"))
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"):
        load(tmp_path / "absent.csv")
