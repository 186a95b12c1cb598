"""`fused`: etscope's delegate for whole subgraphs, with a choice of fuser and executor."""

BACKEND_ID = "EtscopeFused"
