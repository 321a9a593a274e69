"""The course's exercises and their known mistakes, with one module for each topic.

Every module here is imported when an exercise is first looked up, and registers its own.
"""
