"""`lowbit`: etscope's delegate for linear layers with weights of 1 to 8 bits."""

BACKEND_ID = "EtscopeLowbit"
