"""From exported programs to a program, with ExecuTorch's lowering and the user's own recipe.

This package also runs inside a user's export command, whose environment may have another etscope or none of its
dependencies. So it imports only the standard library, torch and ExecuTorch, and its own modules by relative names.
"""
