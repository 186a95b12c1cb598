"""The join of trace, record and program, and every analysis as a pandas table."""
