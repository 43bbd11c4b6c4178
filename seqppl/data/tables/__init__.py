"""Files of rows and columns, as people and programs save them."""
