"""Running a model: the two engines, what to feed it, and pictures as feeds."""
