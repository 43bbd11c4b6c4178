"""What each state emits. One family per module."""
