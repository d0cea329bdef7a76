"""What is stored: the files' formats, the resumable folder, and the migrations from older ones."""
