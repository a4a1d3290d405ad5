"""The report's HTML. Text is escaped here, and a figure's own words have been made inert."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from typing import Any

from optuna_race._core.text import shown
from optuna_race.visualization._sheet import NothingToShow, Sheet

# The page needs no network, so it is allowed none.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; style-src 'unsafe-inline'; "
    "img-src data: blob:; form-action 'none'"
)
_STYLE = """
body { font: 16px/1.5 Helvetica, Arial, sans-serif; color: #222; background: white;
       max-width: 900px; margin: 1.5em auto; padding: 0 14px; overflow-wrap: break-word; }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ddd; }
dt { font-weight: bold; } dd { margin: 0 0 0.8em; }
.caution { border-left: 4px solid #E69F00; padding-left: 0.7em; }
/* A shadow shows that there is more to the right; the white scrolls over it at the end. */
.table { overflow-x: auto; margin: 1em 0; background:
         linear-gradient(to left, white 14px, transparent) right / 30px 100% no-repeat local,
         linear-gradient(to left, #aaa, transparent) right / 12px 100% no-repeat; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px; }
th, td { padding: 0.25em 1.2em 0.25em 0; text-align: left; vertical-align: top;
         border-bottom: 1px solid #eee; white-space: pre; }
.long { white-space: pre-wrap; overflow-wrap: anywhere; min-width: 9em; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #f5f5f5; padding: 0.7em; }
figure { margin: 1.5em 0; } figcaption { color: #555; font-size: 14px; }
figcaption b { display: block; color: #222; font-size: 16px; }
.panels { display: grid; grid-template-columns: repeat(auto-fill, minmax(270px, 1fr)); }
.panels > div { min-width: 0; }
summary { cursor: pointer; }
"""
# A cell with more characters may wrap.
_LONG = 20
_CONFIG = {"displayModeBar": False, "responsive": True}


def page(title: str, sections: Mapping[str, Sequence[str]]) -> str:
    """An empty section is left out."""
    from plotly.offline import get_plotlyjs

    body = "\n".join(
        f"<h2>{escape(heading)}</h2>\n" * bool(heading) + "".join(parts)
        for heading, parts in sections.items()
        if any(parts)
    )
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n"
        f"<script>{get_plotlyjs()}</script>\n"
        f"</head>\n<body>\n<h1>{escape(title)}</h1>\n{body}\n</body>\n</html>\n"
    )


def figure(draw: Callable[..., Sheet], *arguments: Any) -> str:
    try:
        sheet = draw(*arguments)
    except NothingToShow:
        return ""
    return _captioned(sheet.title, sheet.note, _plot(sheet))


def panels(title: str, note: str, sheets: Sequence[Sheet]) -> str:
    """Small figures, as many to a row as the screen has room for."""
    plots = "".join(map(_plot, sheets))
    return _captioned(title, note, f'<div class="panels">{plots}</div>') if sheets else ""


def paragraph(text: str, kind: str = "") -> str:
    return f"<p{f' class={kind}' * bool(kind)}>{escape(text)}</p>\n" * bool(text)


def code(text: str) -> str:
    return f"<pre>{escape(text)}</pre>\n" * bool(text)


def definitions(terms: Mapping[str, str]) -> str:
    items = (f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>\n" for term, text in terms.items())
    return f"<dl>\n{''.join(items)}</dl>\n"


def folded(summary: str, content: str) -> str:
    return f"<details><summary>{escape(summary)}</summary>\n{content}</details>\n"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        texts = map(shown, cells)
        parts = (f"<{tag}{' class=long' * (len(t) > _LONG)}>{escape(t)}</{tag}>" for t in texts)
        return f"<tr>{''.join(parts)}</tr>\n"

    lines = [line("th", header)] * bool(header) + [line("td", row) for row in rows]
    return f'<div class="table"><table>\n{"".join(lines)}</table></div>\n'


def _captioned(title: str, note: str, content: str) -> str:
    return f"<figure><figcaption><b>{title}</b>{note}</figcaption>{content}</figure>\n"


def _plot(sheet: Sheet) -> str:
    from plotly.io import to_html

    bare = sheet.bare()
    options = {"include_plotlyjs": False, "full_html": False, "validate": False}
    # Once the page is laid out: until then a grid does not know how wide its cells are.
    resize = "addEventListener('load', () => Plotly.Plots.resize('{plot_id}'))"
    height = f"{bare['layout']['height']}px"
    return str(to_html(bare, _CONFIG, default_height=height, post_script=resize, **options))
