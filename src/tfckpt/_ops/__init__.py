"""What is known about each op. An op is described once, in the file of its family."""
