"""The SQL lexer, parser and name resolver, on sqlglot."""
