"""What the lessons need: students' copies, nbgrader assignments, and recorded results."""
