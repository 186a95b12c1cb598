"""Run programs again, to answer a question that one capture cannot."""
