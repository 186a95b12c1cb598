"""What every layer may use: tables, results, progress, and wording for the caller."""
