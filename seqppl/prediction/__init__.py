"""What a fitted model says of things unseen: the future, the missing, the present, the class."""
