"""Running a bundle over many scenes: in one process or several, and again after being killed."""
