"""The course's exercises and the mistakes that each can name, a module to a topic.

Every module here is imported when an exercise is first looked up, and registers its own.
"""
