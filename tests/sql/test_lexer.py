import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.embedded.statement import parse_statement
from workbench.sql import lexer
from workbench.sql.outline import Outline
from workbench.sql.text import mask_sql
from workbench.sql.writes import Write, parse_written_tables

CODE = ["select", "a$b$", "1.5", "-", "/", "(", ",", ";", "é"]
QUOTED = ["'a'", "''", "'it''s'", r"'\''", r"'\\'", "'--'", '"a\'b"', r"`a\`b`", "`a``b`"]
QUOTED += ["$$ ' $$", r"$t$ $$ \$t$", f"'{'x' * 300}\\n'"]
COMMENTS = ["-- it's\n", "# `\n", "// /*\n", "/* ' */", "/* a /* b */ ' */", "/**/", "\ufeff"]
COMMENTS += [f"/* {'x ' * 200} */"]


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(CODE + QUOTED + COMMENTS), min_size=20, max_size=120))
def test_tokens_and_mask_do_not_depend_on_window_boundaries(pieces):
    sql = " ".join(pieces)
    masks = [p if p in CODE else ("?" if p in QUOTED else " ") * len(p) for p in pieces]
    assert mask_sql(sql).replace("\n", " ") == " ".join(masks)
    tokens = [(token.text, bool(token.keyword)) for token in lexer.iterate_tokens(sql)]
    assert tokens == [(piece, piece in CODE) for piece in pieces if piece not in COMMENTS]


@pytest.mark.parametrize("rest", ["'a; b", "/* a; b", "$$ a; b"])
def test_an_unterminated_token_extends_to_the_end(rest):
    assert mask_sql(f"select {rest}") == "select " + "?" * len(rest)


def test_a_plain_query_does_not_import_sqlglot():
    script = (
        "import sys; from workbench.sql.text import Statement; "
        "Statement.parse(\"select `a` - 1 from t where b = 'x'\"); "
        "assert 'sqlglot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "template",
    [
        "/* c */ insert into t values {}",
        "insert into t format CSV\n{}",
        "/* c */ select formatDateTime(d) from t where (a, b) in ({});",
    ],
)
def test_only_the_head_of_a_large_statement_is_tokenized(monkeypatch, template):
    from workbench.sql.tokenizer import ClickHouseTokenizer

    sizes, tokenize = [], ClickHouseTokenizer.tokenize
    monkeypatch.setattr(
        ClickHouseTokenizer, "tokenize", lambda s, sql: sizes.append(len(sql)) or tokenize(s, sql)
    )
    sql = template.format("(1, 'a')," * 50_000)
    parse_statement(sql.encode(), {"csv"})
    parse_written_tables(sql)
    assert 0 < sum(sizes) < 2000


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select 1", None),
        ("-- insert into t\nselect 1", None),
        ("# it's\nINSERT INTO `a b`.`c\\`d` select 1", ("insert into", "", [("a b", "c`d")])),
        ("create or replace view 1v as select 1", ("create", "view", [("", "1v")])),
        ("drop table if exists a . b", ("drop", "table", [("a", "b")])),
        ("exchange tables a.b and c", ("exchange", "tables", [("a", "b"), ("", "c")])),
        ("create table if not exists t (a Int8)", ("create", "table", [("", "t")], True)),
        (
            "alter table t on cluster {c} modify comment ''",
            ("alter", "table", [("", "t")], False, True),
        ),
    ],
)
def test_written_tables(sql, expected):
    assert parse_written_tables(sql) == (expected and Write(*expected))


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("select extract(day from d), a is distinct from b from x.t", ["x.t"]),
        (
            "select a, b from t, (select c, d from u) v join w on f(a, b), z order by a, b",
            ["t", "u", "w", "z"],
        ),
        ("select e from numbers(3) array join xs as e, ys as f", []),
        ("with a as (select * from b), b as (select * from b) from a select 1", ["b"]),
    ],
)
def test_outline_finds_tables_but_not_ctes(sql, expected):
    assert [".".join(filter(None, name)) for name in Outline(sql).find_tables()] == expected
