import gzip

import numpy as np
import pytest

from spikefold.data import Data, DataHints, cells, load_data
from spikefold.network import batches
from spikefold.network.errors import DataError

X = np.array([[5.1, 1400.5, -0.25], [4.5, 17, 0.5], [7, 3.25, 2]], np.float32)
ROWS = ["5.1,1400.5,-0.25,1", "4.5,17,0.5,0", "7,3.25,2,2"]
CLEAN = "\n".join(["a,b,c,label", *ROWS, ""])
PIXELS = np.pad(np.random.default_rng(0).integers(0, 256, (12, 62), np.uint8), [(0, 0), (1, 1)])
DIGITS = np.arange(12) % 10


def taking(size, **known):
    return DataHints(lambda shape: shape == (size,), **known)


@pytest.fixture
def read(tmp_path):
    def read(content, hints=None, limit=None, name="d.csv"):
        if isinstance(content, np.ndarray):
            np.savetxt(tmp_path / name, content, "%g", ",")
        else:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_data(tmp_path / name, limit, hints)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",,\n,,,,,\n\n"),
        CLEAN.replace("-", "\N{MINUS SIGN}").replace("17", "1.7E+01"),
        CLEAN.replace("a,b", "größe,b").encode("cp1252"),
        CLEAN.replace("label", " Target "),
        "Measurements; May,,,\n,,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# " + CLEAN,
        "\n".join('"' + row.replace(",", '","').replace(".", ",") + '"' for row in CLEAN.split()),
        "\n".join(ROWS),
        "\n".join(["0,1,2,3", *ROWS]),
        "\n".join(["a,b,c,digit", *ROWS]),
        "\n".join([",a,b,c,y", *(f"{i},{row}" for i, row in enumerate(ROWS))]),
        "\n".join(["x,y,z,class,Remarks", *(f"{row},seen" for row in ROWS)]),
        CLEAN.replace("label", "label,Notes").replace("0.5,0", "0.5,0,check this"),
        "a,b,c,kind,Comment\n5.1,1400.5,-0.25,dog,ok\n4.5,17,0.5,cat,ok\n7,3.25,2,emu,ok",
        CLEAN.replace("c,", "notes,"),
        "\n".join(f"{row[-1]},{row[:-2]}" for row in ROWS),
    ],
)
def test_a_table_as_it_is_really_saved(read, content):
    x, y = read(content, taking(3))
    assert x.dtype == np.float32 and np.array_equal(x, X) and y.tolist() == [1, 0, 2]


def test_other_names_and_no_labels(read):
    assert np.array_equal(read(gzip.compress(CLEAN.encode()), name="d.CSV.gz").x, X)
    for header in ("", "x,y,z\n"):
        x, y = read(header + "\n".join(row[:-2] for row in ROWS), taking(3), name="d.txt")
        assert np.array_equal(x, X) and y is None
    assert read("x,y\n1.5,2.5\n3,4", taking(2)).y is None
    assert read("x,y\n1.5,2.5\n3,4", taking(1)).y.tolist() == [2.5, 4]
    assert read("\n".join(ROWS), taking(4)).x.shape == (3, 4)
    assert read("a,label\n0.5,True\n1.5,FALSE").y.tolist() == [1, 0]


@pytest.mark.parametrize("header", ["", "length,species\n"])
def test_text_labels_are_numbered_by_the_whole_file(read, header, caplog):
    content = header + "1.5,dog\n2.5,emu\n3.5, dog\n4.5,cat\n"
    assert read(content).y.tolist() == [1, 2, 1, 0]
    assert read(content, limit=2).y.tolist() == [1, 2]
    assert "0 = 'cat', 1 = 'dog', 2 = 'emu'" in caplog.text
    assert read(content, DataHints(min_classes=4)).y is None and "3 of the 4 classes" in caplog.text


@pytest.mark.parametrize("hints", [None, taking(64)])
@pytest.mark.parametrize("limit", [None, 1])
def test_images_in_rows_equal_the_same_data_as_uint8(read, hints, limit):
    for table in (np.c_[DIGITS, PIXELS], np.c_[PIXELS, DIGITS]):
        x, y = read(table, hints, limit)
        assert x.dtype == np.uint8 and np.array_equal(x, PIXELS[:limit])
        assert np.array_equal(y, DIGITS[:limit])
    assert read(PIXELS, hints).y is None
    assert read(np.c_[DIGITS * 0, PIXELS], hints).y.tolist() == [0] * 12


@pytest.mark.parametrize(
    ("table", "divides_by_255", "dtype", "note"),
    [
        (PIXELS, None, np.uint8, "read as uint8 pixels"),
        (PIXELS // 16, None, np.float32, "--scale 1/255"),
        (PIXELS[:, 1:9], None, np.float32, "--scale 1/255"),
        (PIXELS // 16, True, np.uint8, "read as uint8 pixels"),
        (PIXELS[:, 1:9], True, np.float32, ""),
        (PIXELS, False, np.float32, ""),
        (PIXELS > 99, True, np.float32, ""),
        (PIXELS + 0.5, True, np.float32, ""),
    ],
)
def test_the_scale_of_whole_numbers(read, caplog, table, divides_by_255, dtype, note):
    x, _ = read(table, taking(table.shape[1], divides_by_255=divides_by_255))
    assert x.dtype == dtype and np.array_equal(x, table)
    assert note in caplog.text and bool(note) == bool(caplog.text)


def test_test_data_is_read_as_the_calibration_data_was(read):
    assert read(PIXELS // 4, DataHints.from_calibration(Data(PIXELS, None))).x.dtype == np.uint8
    assert read(PIXELS, DataHints.from_calibration(Data(PIXELS / 4, None))).x.dtype == np.float32


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no samples"),
        ("a,b,c,label\n", "holds no samples"),
        (CLEAN.encode("utf-16"), "Save it as CSV in UTF-8"),
        (CLEAN.replace("17", "n/a"), "line 3: column 'b' holds 'n/a'"),
        (CLEAN.replace("17", "NaN"), "line 3: column 'b' holds 'NaN'"),
        (CLEAN.replace("17", ""), "line 3: column 'b' is empty"),
        ("\n".join(ROWS).replace("5.1", "?"), "line 1: column 1 holds '?'"),
        (CLEAN.replace("17,", ""), "line 3: the table has 4 columns, and this row fills 3"),
        (CLEAN.replace("1400.5", '"1,400"'), "'1,400' on line 2, a mark may stand for thousands"),
        ("1.400;2;3\n5;6;7", "'1.400' on line 1, a mark may stand for thousands"),
        ("id,a,b,c\n1,2,3,4\nTotal,2,3,4", "line 3: this row sums up"),
        (CLEAN.replace("a,", "class,"), "'class' and 'label'"),
        ("1,0.5,2.5,0\n0,1.5,3.5,1", "4 columns for 3 inputs, and it is not clear"),
        ("1,2,3,cat\n4,5,6,Cat", "line 2: the label 'Cat' is spelt 'cat' above"),
        ("1,2,3,cat\n4,5,6,cat.", "line 2: the label 'cat.' is spelt 'cat' above"),
        ('0.5,"1,400.5",3,0\n4.5,"2,100.0",6,1', "line 1: column 2 holds '1,400.5'"),
        ("0.5,12%,3.5,0\n4.5,15%,6.5,1\n7.5,9%,9.5,1", "line 1: column 2 holds '12%'"),
        (CLEAN.replace("0.5,0", "0.5,"), "line 3: column 'label' is empty"),
        ("1,2,3,cat\n4,5,6,dog\n7,8,9,NA", "line 3: the label is 'NA'"),
        ("1,2,cat,red\n4,5,dog,blue", "column 3 and column 4 both hold text"),
    ],
)
def test_what_is_wrong_or_in_doubt_is_named(read, content, message):
    with pytest.raises(DataError, match=message.replace("?", r"\?")):
        read(content, taking(3))


def test_labels_that_look_alike_are_one_class(read):
    content = "0.5,\xe9meu\n1.5,e\u0301meu\n2.5,a cat\n3.5,a\xa0cat"
    assert read(content).y.tolist() == [1, 1, 0, 0]


def test_bars_with_decimal_commas(read):
    x, y = read("1,5|dog\n2,25|cat")
    assert x.tolist() == [[1.5], [2.25]] and y.tolist() == [1, 0]


@pytest.mark.parametrize("columns", [None, ("a", "b", "c")])
@pytest.mark.parametrize("name", ["label", "y"])
def test_an_empty_label_column_means_no_labels(read, columns, name):
    content = "\n".join([f"a,b,c,{name}", *(row[:-1] for row in ROWS)])
    x, y = read(content, taking(3, columns=columns))
    assert np.array_equal(x, X) and y is None


NAMED = taking(3, columns=("größe", "notes", "a"))
NAMED_ROWS = [f"{n}.5,{n}.25,-{n}.5" for n in range(12)]
NAMED_X = [[-n - 0.5, n + 0.25, n + 0.5] for n in range(12)]


def named_table(header, ending):
    """The inputs of NAMED in reverse order. `ending` gives the rest of a row from its number."""
    return "\n".join([header, *(row + ending(n) for n, row in enumerate(NAMED_ROWS))])


@pytest.mark.parametrize(
    ("header", "ending", "labelled"),
    [
        ("Plant 4,line 2,shift B,May\na,notes,größe,fault", lambda n: f",{n % 3}", True),
        ("2026\nby,jo,at\na,notes,größe,fault", lambda n: f",{n % 3}", True),
        ("a,notes,größe,", lambda n: f",{n % 3}", True),
        ("a,notes,größe,fault,time", lambda n: f",{n % 3},May {n}", True),
        ("a,notes,größe,fault,checked by", lambda n: f",{n % 3},{'' if n else 'jo'}", True),
        ("a,notes,größe,time", lambda n: f",May {n}", False),
        ("a,notes,größe,fault", lambda n: ",", False),
    ],
    ids=["wide title", "details", "unnamed label", "times", "sparse", "only times", "empty"],
)
def test_named_inputs_are_found_among_titles_and_other_columns(read, header, ending, labelled):
    x, y = read(named_table(header, ending), NAMED)
    assert x.tolist() == NAMED_X
    assert y.tolist() == [0, 1, 2] * 4 if labelled else y is None


def test_a_title_may_repeat_the_name_of_the_only_input(read):
    x, y = read("Load\nlabel,load\n1,0.5\n0,1.5", taking(1, columns=("load",)))
    assert x.tolist() == [[0.5], [1.5]] and y.tolist() == [1, 0]


def test_names_that_cannot_be_used_are_not_ignored(read):
    with pytest.raises(DataError, match="line 2: the table has 3 columns, and this row fills 4"):
        read(named_table("# a,notes,größe", lambda n: f",{n % 3}"), NAMED)
    with pytest.raises(DataError, match="is not UTF-8 text, so the names 'gr"):
        read(named_table("a,notes,größe", lambda n: "").encode("cp1252"), NAMED)
    with pytest.raises(DataError, match="line 2: column 'notes' is empty"):
        read("größe,a,notes\n1,2,\n3,4,", NAMED)


def test_with_no_network_a_possible_label_is_not_guessed(read):
    with pytest.raises(DataError, match="column 4 may be an input or the label"):
        read("\n".join(ROWS))


def test_limits(read, monkeypatch):
    content = "0.5,1.5\n" * 300
    assert len(read(content + "not read", limit=250).x) == 250
    monkeypatch.setattr(batches, "MAX_BYTES", 1000)
    assert len(read(content, limit=100).x) == 100
    for limit in (None, 200):
        with pytest.raises(DataError, match="the limit is"):
            read(content, limit=limit)
    monkeypatch.setattr(cells, "MAX_LINE", 5)
    with pytest.raises(DataError, match="a line of over 5 characters"):
        read(content, limit=1)


@pytest.mark.reference
@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_real_images_with_the_label_first_or_last(read, data_dir, name):
    x, y = load_data(data_dir / name / "t10k-images-idx3-ubyte.gz", 300)
    x = x.reshape(300, -1)
    for table in (np.c_[y, x], np.c_[x, y]):
        got = read(table)
        assert got.x.dtype == np.uint8 and np.array_equal(got.x, x) and np.array_equal(got.y, y)
