"""The harm that quantizing each layer does, from the record's graph alone. It imports torch."""
