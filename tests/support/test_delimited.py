import pytest

import neurometa as nm
from neurometa.errors import FormatError, InputError, NeurometaWarning
from neurometa.support.delimited import read_table, read_text

CLEAN = "species,region\ncafé,NA\n007,north\nnull,north\n"
TABLE = ("species", "region"), [("café", "NA"), ("007", "north"), ("null", "north")]

VARIANTS = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "title": "Where they live\n\n" + CLEAN,
    "padded title": "Where they live,\n,\n" + CLEAN,
    "export details": "Exported by:,someone\n\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("NA\n", "NA\n\n  \n,\n") + ",\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "pandas index": ",species,region\n0,café,NA\n1,007,north\n2,null,north\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "split accent": CLEAN.replace("é", "e\u0301"),
    "header again": CLEAN.replace("007", "species,region\n007"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


@pytest.mark.parametrize("name", VARIANTS)
def test_untidy_tables_read_as_the_clean_one(path, name):
    path.write_bytes(VARIANTS[name].encode())
    assert read_table(path) == TABLE


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_encodings(path, encoding):
    path.write_text(CLEAN, encoding)
    assert read_table(path) == TABLE


def test_a_windows_code_page_is_read_but_not_silently(path):
    path.write_text(CLEAN, "cp1252")
    with pytest.warns(NeurometaWarning, match="Windows-1252"):
        assert read_table(path) == TABLE


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-32"])
@pytest.mark.filterwarnings("ignore:.*Windows-1252")
def test_the_encoding_may_show_only_late_in_a_long_file(path, encoding):
    # The first accent straddles the first mebibyte.
    text = "x" * (2**20 - 1) + "éé€" + "x" * 2**20 + "ü"
    path.write_text(text, encoding)
    assert read_text(path) == text


def test_a_stated_encoding_wins(path):
    path.write_text("pred\nщи\n", "cp1251")
    assert nm.read(path, encoding="cp1251")[0].labels["label"].tolist() == ["щи"]


def test_a_word_list_keeps_every_word(path):
    path.write_text("word\nPolish\npolish\nword\n")
    assert read_table(path)[1] == [("Polish",), ("polish",), ("word",)]


def test_one_column_and_quoted_cells(path):
    path.write_text('name\n"tench, Tinca tinca"\n"two\nlines"\neel\n')
    assert read_table(path) == (("name",), [("tench, Tinca tinca",), ("two\nlines",), ("eel",)])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (CLEAN + "eel\n", "line 5 has 1 cells"),
        (CLEAN + "eel,north,south\n", "line 5 has 3 cells"),
        (CLEAN + 'eel,"north\ncod,south\n', "quote on line 5 is never closed"),
        (CLEAN + "eel,North\n", "'north' and 'North'"),
        ("cat,north\ndog,north\n", "needs a header"),
        ("PK\x03\x04", "zip file, or is damaged"),
        ('[{"species": "eel"}]', "JSON"),
    ],
)
def test_faults_are_named(path, text, cause):
    path.write_text(text, "utf-8")
    with pytest.raises(InputError, match=cause):
        read_table(path)


def test_letters_may_differ_only_in_case(path):
    path.write_text("letter\na\nA\n")
    assert read_table(path)[1] == [("a",), ("A",)]


def test_knowledge_and_its_hierarchy_as_windows_saves_them(tmp_path):
    (tmp_path / "tree.csv").write_text("My tree\r\n\r\nParent;Child \r\npet;cat\r\n", "utf-16")
    text = 'hierarchy\u00a0= "tree.csv"\r\n[heads]\r\nfine = {}\r\n'
    (tmp_path / "k.toml").write_bytes(text.encode("utf-8-sig"))
    assert nm.Knowledge.load(tmp_path / "k.toml").hierarchy.edges == (("cat", "pet"),)


def test_bytes_that_are_no_text(path):
    path.write_bytes(b"a,b\n\x81\x8d,c\n")
    with pytest.warns(NeurometaWarning), pytest.raises(FormatError, match="Save it as UTF-8"):
        read_table(path)
