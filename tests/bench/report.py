"""Prints Markdown tables incrementally, because computing a row can take minutes."""


def print_table_header(title, *columns):
    print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}", flush=True)


def print_row(*cells):
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def format_change(before, after):
    return f"{after - before:+z.3f}"
