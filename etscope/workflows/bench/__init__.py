"""`etscope bench`: compare settings of runtime, backends and options."""
