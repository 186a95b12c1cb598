"""Apple's Core ML delegate."""
