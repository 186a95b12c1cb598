"""The program (.pte) and its external weights (.ptd)."""
