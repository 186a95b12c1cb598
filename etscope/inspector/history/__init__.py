"""`history`: each measure by commit, and the commits at which one stepped."""
