"""A runner on a device or an emulator, reached through a shell."""
