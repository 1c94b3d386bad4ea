"""`gradcheck`: a backward kernel beside central differences of its forward one."""
