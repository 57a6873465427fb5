"""A bar chart as SVG."""

from collections.abc import Mapping
from html import escape

from benchmarks.tables import ms

_WIDTH, _MARGIN, _LABELS, _LONGEST_BAR, _LINE = 760, 16, 250, 400, 20
_ACCENT, _GREY = "#1565c0", "#a7b0ba"


def bar_chart(title: str, groups: Mapping[str, Mapping[str, float]], highlight: str) -> str:
    """Seconds by group and name. Each group has its own scale, which starts at zero.

    Bars whose names start with `highlight` are in colour.
    """
    y = _MARGIN + _LINE // 2
    shapes = [_text(_MARGIN, y, title, 'font-size="15" font-weight="bold"')]
    for heading, bars in groups.items():
        y += _LINE * 3 // 2
        shapes.append(_text(_MARGIN, y, heading, 'font-weight="bold"'))
        for name, seconds in bars.items():
            y += _LINE
            length = max(1, round(_LONGEST_BAR * seconds / max(bars.values())))
            colour = _ACCENT if name.startswith(highlight) else _GREY
            bar = f'x="{_LABELS + 8}" y="{y - 12}" width="{length}" height="15" fill="{colour}"'
            shapes += [
                _text(_LABELS, y, name, 'text-anchor="end"'),
                f"<rect {bar}/>",
                _text(_LABELS + 14 + length, y, f"{ms(seconds)} ms"),
            ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + _MARGIN}" '
            'font-family="sans-serif" font-size="12" fill="#1f2328" role="img">',
            f"<title>{escape(title)}</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
