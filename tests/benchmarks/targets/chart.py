"""The chart: a panel of bars for each row that compares CPU."""

from html import escape

from tests.benchmarks.targets.row import OURS

# Mid-tones and no background, because an SVG cannot tell whether its page is light or dark.
GREY, BLUE = "#7a828c", "#2f81f7"
PANEL, LABELS, LONGEST, LINE = 410, 180, 170, 20
TITLE = "Client CPU for each event or token, in microseconds. Shorter is better."


def draw(rows):
    parts, top = [_text(0, 16, TITLE)], 50
    for pair in (rows[start : start + 2] for start in range(0, len(rows), 2)):
        for column, row in enumerate(pair):
            parts += _panel(row, column * PANEL, top)
        top += LINE * max(len(row.bars) for row in pair) + 42
    size = f'width="{2 * PANEL}" height="{top - 30}" viewBox="0 0 {2 * PANEL} {top - 30}"'
    style = f'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{GREY}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    return "\n".join([head, f"<title>{TITLE}</title>", *parts, "</svg>\n"])


def _panel(row, left, top):
    yield _text(left, top, row.work, ' font-weight="bold" font-size="14"')
    for line, (name, value) in enumerate(sorted(row.bars.items(), key=lambda bar: bar[1]), 1):
        x, y = left + LABELS, top + 4 + LINE * line
        width = round(LONGEST * value / max(row.bars.values()))
        style = f' fill="{BLUE}" font-weight="bold"' if name == OURS else ""
        paint = f'fill="{BLUE}"' if name == OURS else 'opacity="0.55"'
        yield _text(left, y, name, style)
        yield f'<rect x="{x}" y="{y - 11}" width="{width}" height="13" rx="2" {paint}/>'
        yield _text(x + width + 6, y, f"{value:.1f}", style)


def _text(x, y, words, style=""):
    return f'<text x="{x}" y="{y}"{style}>{escape(words)}</text>'
