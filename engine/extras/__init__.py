"""The features beside the kernel, one in each file. Each is imported when it is first used."""
