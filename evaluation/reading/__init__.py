"""Tables from files, as people really save them."""
