"""Tables in; text, figures, HTML and trace files out."""
