"""What each state emits: the families, and the emissions that are built on them."""
