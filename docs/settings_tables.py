"""An MkDocs hook that replaces `<!-- settings: Name -->` with a table of that settings class's fields."""

import re
from dataclasses import fields

from shapefinder.core.data import parameters


def on_page_markdown(markdown, **_):
    return re.sub(
        r"<!-- settings: (\w+) -->", lambda marker: format_table(getattr(parameters, marker[1])), markdown
    )


def format_table(settings_type):
    rows = ["| Option | Default | Range | Meaning |", "|---|---|---|---|"]
    for setting in fields(settings_type):
        name, limits = setting.name.replace("_", "-"), setting.metadata["limits"]
        value_range = f"{limits[0]} to {limits[1]}" if limits else f"`--no-{name}` turns it off"
        if choices := setting.metadata["choices"]:
            value_range = ", ".join(f"`{choice}`" for choice in choices)
        rows.append(f"| `--{name}` | {setting.default} | {value_range} | {setting.metadata['help']} |")
    return "\n".join(rows)
