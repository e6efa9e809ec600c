"""View of SQL text."""

from workbench.displayable import Sql
from workbench.render import render_html, render_text

render_text.register(Sql, str.strip)


@render_html.register
def _highlight_sql(sql: Sql) -> str:
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import SqlLexer

    # JupyterLab styles the class `highlight` to match its theme.
    return highlight(sql.strip(), SqlLexer(), HtmlFormatter(cssclass="highlight"))
