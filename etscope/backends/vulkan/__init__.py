"""The Vulkan GPU delegate."""
