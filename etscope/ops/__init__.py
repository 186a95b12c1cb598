"""What kind of op each is, by namespace and name."""
