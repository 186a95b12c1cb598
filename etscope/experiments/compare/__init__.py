"""`compare`: run two programs in pairs, until it is settled which is slower."""
