import ast
import json

import pytest

from envdoctor.errors import UsageError
from envdoctor.source_files import Parsed, Unparsed, parsed_python
from envdoctor.source_files.python import MOST_TOKENS


def read(folder, *cells, **metadata):
    stored = [{"cell_type": "code", "source": cell} if isinstance(cell, str) else cell for cell in cells]
    (folder / "n.ipynb").write_text(json.dumps({"cells": stored, "metadata": metadata}))
    return list(parsed_python([str(folder / "n.ipynb")]))


def lines_of_needle(parsed):
    return [node.lineno for node in ast.walk(parsed.tree) if getattr(node, "id", "") == "needle"]


def test_a_folder_gives_each_file_and_cell_or_a_reason(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"a.py": "import a", "b.py": "(", "c.py": "", "d.txt": "(", ".gitignore": "c.py"}.items():
        (tmp_path / name).write_text(text)
    read(tmp_path, {"cell_type": "markdown", "source": "("}, "%%writefile -a 'my lib.py'\nimport b", "\ndef (")
    script, broken, cell, broken_cell = parsed_python([".", "a.py"])
    assert (script.path, script.cell, ast.unparse(script.tree)) == ("a.py", 0, "import a")
    assert (cell.path, cell.cell, ast.unparse(cell.tree), cell.writes) == ("n.ipynb", 2, "import b", "my lib.py")
    assert [(each.path, each.cell, each.line) for each in (broken, broken_cell)] == [("b.py", 0, 1), ("n.ipynb", 3, 2)]
    with pytest.raises(UsageError, match="cannot read gone"):
        list(parsed_python(["gone"]))


@pytest.mark.parametrize(
    "source",
    [
        "%matplotlib inline\nneedle()",
        "!echo it's \\\n  (long\nneedle()",
        "if a:\n    !ls\n    %cd ..\nneedle()",
        "files = !ls\nd['a'], b.c = %sx ls\nneedle()",
        "np.zeros?\n??a\nx[0].y??  # why\nnp.*load*?\nneedle()",
        "pip install x\ncd ..\nls -la\nrun -= needle",
        "!ls\ncat if a else needle",
        "!ls\nx = (a\n  %b\n  != needle)",
        "!ls\ntext = '''\n%a\n!b'''; needle()",
        "!ls\nx = a \\\n  % needle",
        "  !ls\n  needle()",
        "await needle()",
        "!ls\nasync with a as b:\n    await needle()",
        "%time y = needle()",
        "y = %time needle()",
        "best = %timeit -o -n 10 -r3 needle()",
        "%prun -s cumulative needle()",
        "%lprun -f train needle()",
        "%memit needle()",
        "%time !ls\nneedle()",
        "%%timeit -n 1 x = needle()",
        "#@title Train\n\n%%time\nneedle()",
        "%%capture out\n%%time\n!ls\nneedle()",
        "%%script python3\nneedle()",
        "%%file train.py\nneedle()",
        "%%writefile $target\nneedle()",
        "%%never_heard_of --it\nneedle()",
    ],
)
def test_python_among_ipythons_syntax_keeps_its_line(tmp_path, source):
    (parsed,) = read(tmp_path, source)
    assert lines_of_needle(parsed) == [source.count("\n") + 1]


@pytest.mark.parametrize(
    "magic", ["bash", "capture\n%%sh", "html", "script false", "writefile a.yaml", "file Makefile"]
)
def test_a_cell_that_holds_no_python_gives_nothing(tmp_path, magic):
    assert read(tmp_path, f"%%{magic}\nimport a") == []


@pytest.mark.parametrize(
    "cell", ["%%cython\ncdef int a", "%time f(", "\0", {"cell_type": "code"}, {"source": "a"}, None, "(" * 500]
)
def test_a_cell_that_cannot_be_read_is_named_and_the_next_is_read(tmp_path, cell):
    assert [(type(each), each.cell) for each in read(tmp_path, cell, "a")] == [(Unparsed, 1), (Parsed, 2)]


def test_a_kernel_of_another_language_is_named(tmp_path):
    (other,) = read(tmp_path, "a", kernelspec={"language": "R"})
    assert other.reason == "its kernel runs R, and not Python"
    for metadata in ({"kernelspec": {"language": ""}}, {"language_info": {"name": "pyspark"}}, {"kernelspec": None}):
        assert [type(each) for each in read(tmp_path, "a", **metadata)] == [Parsed]


@pytest.mark.parametrize("form", ["[{}]", "f'{{[{}]}}'"])
def test_too_many_tokens_are_refused_before_a_tree_is_built(tmp_path, monkeypatch, form):
    monkeypatch.setattr(ast, "parse", None)
    (tmp_path / "a.py").write_text("import a\n" + form.format("1," * MOST_TOKENS))
    (refused,) = parsed_python([str(tmp_path)])
    monkeypatch.undo()
    assert refused.reason == "more than 400,000 tokens of Python in one file"


def test_a_large_script_that_imports_nothing_is_not_parsed(tmp_path):
    (tmp_path / "a.py").write_text("[" + "1," * 1_000_000 + "]")
    (data,) = parsed_python([str(tmp_path)])
    assert data.tree.body == []


def test_strings_and_comments_cost_one_token_and_cells_share_the_limit(tmp_path):
    many = "1," * (MOST_TOKENS // 3)
    kinds = [type(each) for each in read(tmp_path, f"'{many * 2}' # {many * 2}", f"!{many}", f"!{many}", "a")]
    assert kinds == [Parsed, Parsed, Unparsed, Parsed]


def test_a_notebook_of_too_many_values_is_refused(tmp_path):
    (tmp_path / "n.ipynb").write_text("[" + "[]," * 2_600_000 + "[]]")
    (refused,) = parsed_python([str(tmp_path)])
    assert "clear its outputs" in refused.reason
