"""Qualcomm's QNN delegate."""
