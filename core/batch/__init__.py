"""The flat arrays that the methods read, and their construction."""
