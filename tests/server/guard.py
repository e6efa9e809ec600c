"""Which statements a test may send to someone's server. It stops accidents, not attacks."""

import re

_TOKEN = re.compile(
    r"""--[^\n]*+ | \#[ !][^\n]*+ | /\*.*?\*/
    | (?P<token> '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" | `(?:[^`\\]|\\.)*+` | \w++ | \S)""",
    re.S | re.X,
)
_DATA_FORMAT = re.compile(r"Native|Parquet|(Arrow|CSV|TSV|TabSeparated|JSON|RowBinary)\w*", re.I)
_CATALOGS = {"system", "information_schema", "INFORMATION_SCHEMA"}

# These match a statement's words, in lower case, with one space after each.
_READ = re.compile(r"(select|with|\(|describe|desc|exists|explain|show) ")
_ON_ONE_TABLE = "(stop|start) (merges|view)|(refresh|wait) view|sync replica|flush distributed"
_BY_ID = r"(\w*query_id|settings \[ 'log_comment' \]) in \( ('[^']*' (, )?)+\) "
_WRITE = re.compile(
    "(insert|delete|update|optimize|truncate|set|use|system flush logs) "
    "|(create|drop|alter|rename|exchange|replace|attach|detach|check) (or replace )?"
    "(temporary |materialized )?(database|tables?|view|dictionary) "
    rf"|system ({_ON_ONE_TABLE}) (on cluster \S+ )?(\S+ \. )?\S+ (lightweight )?$"
    rf"|kill query (on cluster \S+ )?where {_BY_ID}(or {_BY_ID})*(a?sync )?$"
)
_BEFORE_DATABASE = re.compile(
    r"(use|(?!select|with)(show )?\w+ database|rename database .* (to|,)"
    r"|(show|truncate) (\w+ )?tables (from|in)) (if (not )?exists )?$"
)
_BEFORE_TABLE = {
    *("from", "join", "into", "table", "tables", "view", "dictionary", "to", "exists"),
    *("truncate", "describe", "merges", "replica", "distributed"),
}
# How engines and functions begin that take a database as an argument, after a host or without.
_REMOTE = ("distributed", "cluster", "remote")
_LOCAL = ("buffer", "merge", "alias", "clickhouse", "dict", "joinget")


def objection(sql, prefix, databases):
    """Why a statement must not run, or None. `databases` are those that the server has."""
    tokens = list(_tokens(sql))
    words = [token.lower() for token in tokens]
    shape = " ".join(words) + " "
    reads = _READ.match(shape)
    if not (reads or _WRITE.match(shape)) or " parallel with " in shape:
        return "it may act on the whole server"
    for name, is_source in _databases_in(tokens, words, set(databases) | _CATALOGS):
        if not name.startswith(prefix) and not (name in _CATALOGS and (reads or is_source)):
            return f"it names the database {name!r}"
    return None


def _tokens(sql):
    """Up to an INSERT's rows, and without comments."""
    last = None
    for match in _TOKEN.finditer(sql):
        if (token := match["token"]) and token != ";":
            if last == "format" and _DATA_FORMAT.fullmatch(token):
                return
            yield token
            last = token.lower()


def _databases_in(tokens, words, known):
    """Each name that stands for a database, and whether it is only read there."""
    names = [token.strip("'\"`") for token in tokens]
    for at, name in enumerate(names):
        earlier, before = ["", "", *words[max(at - 2, 0) : at]][-2:]
        if words[at + 1 : at + 2] == ["."]:
            # Elsewhere, the name before a dot is a table's, unless a database has it too.
            if name in known or (before in _BEFORE_TABLE and earlier not in ("array", "distinct")):
                yield name, "select" in words[:at]
        elif at < 12 and words[at] != "if" and _BEFORE_DATABASE.match(" ".join(words[:at]) + " "):
            yield name, False
        elif before == "(" and earlier.startswith(_REMOTE + _LOCAL):
            arguments = _arguments(names[at:])[earlier.startswith(_REMOTE) :]
            yield from ((argument, False) for argument in arguments if argument in known)


def _arguments(names):
    """What stands before any dot in each word, up to the bracket that closes a call."""
    depth, found = 1, []
    for name in names:
        depth += (name == "(") - (name == ")")
        if not depth:
            break
        found.append(name.partition(".")[0])
    return found
