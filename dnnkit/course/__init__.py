"""The course: the checker, its catalogue of mistakes, and copies of the lessons."""
