"""What one file holds, for a terminal."""

import pandas as pd

from etscope.support.frames import records
from etscope.visualization.terminal import paragraph, table_text


def info_text(table: pd.DataFrame, width: int | None = None) -> str:
    sections = []
    for section, rows in table.groupby("section", sort=False):
        if rows["detail"].notna().all():
            heading = "" if section == "file" else f"{section}s\n"
            sections.append(
                heading
                + "".join(
                    paragraph(f"{row['name']}: {row['detail']}", width, "    ", "  " * bool(heading))
                    for row in records(rows)
                )
            )
        else:
            sections.append(table_text(rows.drop(columns="section").rename(columns={"name": section}), width))
    return "\n".join(sections)
